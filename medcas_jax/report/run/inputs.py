"""The sections on what events and notes add, on stays that are not coded yet, and on what the model reads."""

from collections.abc import Mapping

from medcas_jax.evaluation.findings import LOGISTIC_ROWS, RunFindings
from medcas_jax.evaluation.inputs import CODED, MOST_STAYS_UNCODED, UNCODED, Succession
from medcas_jax.evaluation.scores import Scores, at_time
from medcas_jax.inputs.notes import MOST_NAMED
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.inputs.words import NEGATED
from medcas_jax.privacy import FEWEST_PATIENTS, HIDDEN
from medcas_jax.report.cohort_events import event_tables
from medcas_jax.report.page import Block, Cell, Heading, PageTable, Paragraph, Section
from medcas_jax.report.run.risk import with_hidden_note

# Each metric's title and format. All but the first two would give away a small count of readmissions.
_METRICS = {
    "auc": ("AUC", ".3f"),
    "predicted": ("Mean risk", ".1%"),
    "observed_expected": ("Observed / expected", ".2f"),
    "calibration_slope": ("Calibration slope", ".2f"),
    "brier": ("Brier score", ".4f"),
    "log_loss": ("Log loss", ".4f"),
}
_ALWAYS_OPEN = ("auc", "predicted")


def steps_section(findings: RunFindings, steps: Succession) -> Section:
    metrics, changes = ("auc", "log_loss"), steps.changes
    rows: list[list[Cell]] = []
    for time in findings.main_times:
        rows.append([f"Within {time:g} days"])
        for name, scores in steps.scores.items():
            row: list[Cell] = [f"With {name} too" if name in changes else name.capitalize()]
            for metric in metrics:
                row.append(_cell(findings, scores, metric, time))
                row.append(_cell(findings, changes[name], metric, time, "+") if name in changes else "")
            rows.append(row)
    text = (
        "Each line is a model of its own, fitted to those inputs alone: a shrunken regression for the hazard "
        f"of readmission, as in MEDCAS's wide path, on up to {LOGISTIC_ROWS:,} of the discharges that the "
        "run learned from. None is the run's model, and none is recalibrated. The first reads age, sex, the "
        "stays so far and any covariates beside the codes."
    )
    note = (
        "A change is from the line above, on the same patients. A higher AUC and a lower log loss are "
        "better. A change whose interval spans zero is not established."
    )
    columns = ["Inputs", "AUC", "Change in AUC", "Log loss", "Change in log loss"]
    title = f"What {' and '.join(changes)} add"
    return Section(title, [Paragraph(text), PageTable(columns, rows, note=with_hidden_note(note, rows))])


def coding_section(findings: RunFindings, coding: Succession) -> Section:
    states: Mapping[str, Scores] = coding.scores
    rows: list[list[Cell]] = []
    for time in findings.main_times:
        rows.append([f"Within {time:g} days"])
        rows += [
            [
                title,
                *(_cell(findings, states[state], metric, time) for state in (CODED, UNCODED)),
                _cell(findings, coding.changes[UNCODED], metric, time, "+"),
            ]
            for metric, (title, _) in _METRICS.items()
        ]
    text = (
        "On the day of a discharge its codes and note are often not written yet. Here the model forecasts "
        "from each discharge twice: as recorded, and with that stay's own codes and note hidden. Earlier "
        "stays, events and covariates are kept. The ranking may suffer, but the mean risk should hardly move."
    )
    note = (
        "The change is on the same patients. A stay that has no codes in the records is uncoded in both "
        f"columns, and any past a patient's {MOST_STAYS_UNCODED}th is as recorded in both."
    )
    table = PageTable(
        ["Measure", "Coded", "Not yet coded", "Change"], rows, note=with_hidden_note(note, rows)
    )
    return Section("Before a stay is coded", [Paragraph(text), table])


def inputs_section(vocabulary: Vocabulary, has_folds: bool) -> Section:
    """The events and the words of notes that the model reads. Each is one that 11 patients share."""
    text = (
        f"These were chosen from the patients that the model learned from, and at least {FEWEST_PATIENTS} "
        "share each. Being read does not make one matter."
    )
    blocks: list[Block] = [Paragraph(text + " They are the first fold's." * has_folds)]
    blocks += event_tables(vocabulary.events or [])
    if words := vocabulary.notes and vocabulary.notes.words:
        named, others = words[:MOST_NAMED], len(words[MOST_NAMED:])
        denied = [word.removeprefix(NEGATED) for word in named if word.startswith(NEGATED)]
        kinds = {"As stated": [word for word in named if not word.startswith(NEGATED)], "As denied": denied}
        blocks.append(Heading("Words of the discharge note, commonest first"))
        blocks += [Paragraph(f"{kind}: {', '.join(own)}.") for kind, own in kinds.items() if own]
        blocks += [Paragraph(f"{others:,} rarer words are read together, by their themes.")] * bool(others)
    if vocabulary.notes and vocabulary.notes.encoder:
        blocks.append(Paragraph("A pretrained text encoder also reads each note whole."))
    return Section("What the model reads beside codes", blocks)


def _cell(findings: RunFindings, scores: Scores, metric: str, time_days: float, sign: str = "") -> str:
    if metric not in _ALWAYS_OPEN and time_days not in findings.open_times:
        return HIDDEN
    return scores[at_time(metric, time_days)].format(sign + _METRICS[metric][1])
