"""Where a report answers the TRIPOD+AI checklist (Collins and others, BMJ 2024;385:e078378)."""

from collections.abc import Mapping

from medcas_jax.evaluation.findings import RunFindings
from medcas_jax.report.page import Cell, PageTable, Paragraph, Section


def tripod_section(findings: RunFindings, sections: Mapping[str, Section]) -> Section:
    """Returns the checklist, pointing only at those of `sections` that the report has."""
    numbers = {
        key: f"{section.title} ({number})" for number, (key, section) in enumerate(sections.items(), 1)
    }
    rows: list[list[Cell]] = []
    for item, topic, keys, answer in _items(findings):
        where = "; ".join(numbers[key] for key in keys.split() if key in numbers)
        rows.append([item, topic, f"{answer} See {where}.".strip() if where else answer or "Not assessed."])
    left = (
        "The other items are for the study's authors: title, abstract, background and aims (1 to 4), dates, "
        "setting and treatments (5b, 6a, 6c), assessors and blinding (8b, 8c, 9c), differences between sites "
        "(12d, 16, 23b), ethics, funding and sharing (17, 18), patients' involvement (19), and the "
        "discussion (25 to 27)."
    )
    return Section(
        "TRIPOD+AI checklist",
        [
            Paragraph("Where this report answers the items of the TRIPOD+AI statement (BMJ, 2024)."),
            PageTable(["Item", "Topic", "Answer"], rows, text_columns=3),
            Paragraph(left),
        ],
    )


def _items(findings: RunFindings) -> list[tuple[str, str, str, str]]:
    rules, external = findings.cohort.rules, findings.info.external
    outcome = (
        f"The next {'unplanned ' if rules.unplanned_only else ''}admission within {rules.horizon_days:g} "
        "days of a live discharge, with death competing, and the code groups of the next visit."
    )
    if not rules.traits.follows_discharges:
        outcome = "The days from one admission to the next, and the code groups of the next visit."
    use = "The saved model forecast every patient of this data, with no refitting."
    if not external:
        use = "Patients were split into training, validation and test sets. All scores are on the test set."
    if findings.info.folds:
        use = f"Each of {findings.info.folds} folds of patients was scored by a model of the others."
    elif findings.info.since is not None:
        use = f"All scores are on the discharges{findings.info.chosen}, which the model did not learn from."
    balance = "Outcomes were neither resampled nor reweighted by class."
    return [
        ("5a", "Where the data came from", "settings", ""),
        ("6b, 7", "Who was included, and how records were cleaned", "flow", ""),
        ("8a", "What is forecast", "", outcome),
        ("9a, 9b, 12b", "What the model reads", "settings", "Only the patient's stays up to the forecast."),
        ("10", "Size of the study", "summary", "Every eligible record was used; no size was calculated."),
        ("11", "Missing values", "table_one", "No row is dropped for a missing predictor."),
        ("12a, 12g", "How the data was used", "", use),
        ("12c", "How the model was built", "training settings", ""),
        ("12e, 23a", "Measures of performance, with intervals", "accuracy calibration action next_visit", ""),
        ("12f, 24", "Updating the model", "", "No weight was refitted. Any recalibration heads this page."),
        ("13", "Unequal classes", "", balance),
        ("14, 23a", "Fairness, and performance by group", "subgroups", ""),
        ("15", "What the model puts out", "action", "Probabilities and waits; it fixes no threshold."),
        ("20a", "Flow of patients", "flow", ""),
        ("20b, 21", "Who they were, and how many had the outcome", "table_one calibration", ""),
        (
            "20c",
            "How they differ from the training patients",
            "table_one",
            "Set Table 1 beside that of the run's own report." if external else "",
        ),
        ("22", "The model itself", "settings", "The run folder holds its weights, vocabulary and settings."),
    ]
