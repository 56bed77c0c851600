"""From any source to a `NotesDataset`."""

from pathlib import Path
from typing import Any

from medcas_jax.errors import UserError
from medcas_jax.records.loading import load_cohort
from medcas_jax.records.options import CohortRules
from medcas_jax.tables.formats import Frame
from medcas_jax.tables.urls import is_url
from notes_baseline.data import labelled, stays
from notes_baseline.data.dataset import NoteRules, NotesDataset


def load_notes(
    data: str | Path | Frame | None = None,
    *,
    rules: NoteRules | None = None,
    predicting: bool = False,
    **options: Any,
) -> NotesDataset:
    """Reads discharge notes, and labels them unless they bring their own labels.

    Args:
        data: What `load_cohort` reads, or a table of one row a note. By default a simulated psychiatric unit.
        rules: Which stays to study, and the horizon.
        predicting: Whether the notes are only to be scored. They then need no outcome or follow-up.
        **options: For `load_cohort`, such as `dataset="mimic"`; and `split_date`, for `split_notes`.

    Raises:
        UserError: If the data cannot be read, or no note is left.
    """
    rules, dataset = rules or NoteRules(), None
    is_table = isinstance(data, Frame) or is_url(data) or (data and not Path(data).expanduser().is_dir())
    if data is not None and is_table and options.get("dataset") in (None, "csv"):
        dataset = labelled.read(data, rules, predicting, options)
    if dataset is None:
        split_date = options.pop("split_date", None)
        cohort_rules = CohortRules(horizon_days=rules.horizon_days)
        options |= {"rules": cohort_rules, "predicting": predicting, "skipped": ("events", "notes")}
        if options.get("dataset") == "mimic" and (rules.services or rules.diagnoses):
            # MIMIC's notes run to gigabytes, so the stays are chosen before any is read.
            cohort = load_cohort(data, **options)
            on_service, has_diagnosis = stays.selected(cohort, rules, predicting)
            options["note_patients"] = frozenset(cohort.stays["patient_id"][on_service & has_diagnosis])
        cohort = load_cohort(data, notes=True, **options)
        dataset = stays.notes_of(cohort, rules, predicting, split_date)
    if dataset.notes.empty:
        dropped = [step for step in dataset.flow if step.effect == "dropped" and step.unit == "visits"]
        why = f" The last stays were left out as: {dropped[-1].reason.lower()}." if dropped else ""
        raise UserError(f"No note is left in {dataset.source}.{why} Check the data and the flags.")
    return dataset
