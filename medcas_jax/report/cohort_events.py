"""The section that says which events a model reads."""

from medcas_jax.inputs.events import MOST_OTHERS, MOST_RESULTS, EventInput
from medcas_jax.privacy import FEWEST_PATIENTS
from medcas_jax.report.page import Block, PageTable, Paragraph, Section

_WORDS = {
    "level": "last value",
    "change": "change in the stay",
    "in_stay": "whether in the stay",
    "days": "days in the stay",
    "lately": "how lately",
    "weeks": "weeks in the past year",
}


def events_section(inputs: list[EventInput], num_codes: int) -> Section:
    """The events that are kept of `num_codes`, and what is read of each. The flow counts their rows."""
    text = (
        f"Of {num_codes:,} codes of events, {len(inputs):,} are inputs and the rest are not. "
        f"A code needs {FEWEST_PATIENTS} patients, and only the commonest {MOST_RESULTS} results and "
        f"{MOST_OTHERS} other events are kept. A model chooses them anew from its training patients."
    )
    return Section("Events", [Paragraph(text), *event_tables(inputs)])


def event_tables(inputs: list[EventInput]) -> list[Block]:
    """What is read of each result, and of each other event."""
    blocks: list[Block] = []
    for title, is_result in (("Results", True), ("Other events", False)):
        rows = [
            (
                one.name if one.label == one.name else f"{one.label} ({one.name})",
                ", ".join(_WORDS[name] for name in one.summaries),
            )
            for one in inputs
            if bool(one.values) == is_result
        ]
        blocks += [PageTable(["Event", "What is read"], rows, title, text_columns=2)] * bool(rows)
    return blocks
