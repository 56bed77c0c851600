"""The notes of a study, whatever their source."""

import dataclasses
import functools
import hashlib
from typing import Literal

import numpy as np
import pandas as pd

from medcas_jax import runtime
from medcas_jax.inputs.words import WordCounts, count_words
from medcas_jax.records.schema import NOTE, FlowStep
from notes_baseline.data.copies import Copies, digests_with_ids, find_copies

CODED_INPUTS = ("age", "sex", "race", "insurance", "charlson", "prior_admissions")
TEXT_COLUMNS = ("patient_id", "visit_id", "text", "sex", "race", "insurance", "diagnosis")
NUMBER_COLUMNS = ("readmitted", "age", "charlson", "prior_admissions")


@dataclasses.dataclass(frozen=True)
class NoteRules:
    """Which stays are studied, and what their label is. A saved run keeps these.

    Attributes:
        horizon_days: The label is a readmission, to any service, within this many days of discharge.
        services: If given, a stay must be on one of these services.
        diagnoses: If given, a stay must have one of these groups or code prefixes.
        prior: Which earlier stays count as prior admissions: those that the two filters select, the
            psychiatric ones, or all. `None` takes the first of these that the data can tell.
    """

    horizon_days: float = 180.0
    services: tuple[str, ...] = ()
    diagnoses: tuple[str, ...] = ()
    prior: Literal["selected", "psychiatric", "all"] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class NotesDataset:
    """One row a note.

    Attributes:
        notes: With a range index. Every column is present, and empty where unknown: `patient_id`, `visit_id`,
            `text`; `readmitted` (0 or 1, empty only for prediction); `age`, `sex` (`F` or `M`), `race`,
            `insurance`; `charlson` (without points for age); `prior_admissions` (in the 12 months before
            admission); `diagnosis` (the CCS level-2 label of the primary code or, where codes are not
            ranked, those of all diagnoses joined with `|`).
        rules: The rules that were applied, with `prior` decided.
        flow: What each rule did.
        assumptions: Sentences that a report must state.
        source: A short description for reports.
        simulated: Whether the patients are invented.
        is_later: With a split by date, whether each note is of a discharge from then on.
    """

    notes: pd.DataFrame
    rules: NoteRules = NoteRules()
    flow: tuple[FlowStep, ...] = ()
    assumptions: tuple[str, ...] = ()
    source: str = "a table of notes"
    simulated: bool = False
    is_later: np.ndarray | None = None

    @property
    def labels(self) -> np.ndarray:
        return self.notes["readmitted"].to_numpy(np.int64)

    @property
    def known_columns(self) -> list[str]:
        """The coded inputs that have any value."""
        return [name for name in CODED_INPUTS if self.notes[name].notna().any()]

    @functools.cached_property
    def counts(self) -> WordCounts:
        return count_words(self.notes)

    @functools.cached_property
    def copies(self) -> Copies:
        return find_copies(self.notes)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the content."""
        others = self.notes.drop(columns="text").to_csv(index=False).encode()
        others += b"" if self.is_later is None else self.is_later.tobytes()
        return hashlib.sha256(digests_with_ids(self.notes, self.notes["text"]).tobytes() + others).hexdigest()

    def forget_text(self) -> None:
        """Frees the notes' text, which is most of the memory, and keeps what is worked out from it."""
        _ = self.counts, self.copies, self.fingerprint
        del self.notes["text"]
        runtime.return_freed_memory()


def standard_notes(table: pd.DataFrame) -> pd.DataFrame:
    """Gives a table of notes the columns and types of `NotesDataset.notes`."""
    types = {**dict.fromkeys(TEXT_COLUMNS, "str"), **dict.fromkeys(NUMBER_COLUMNS, "float64"), "text": NOTE}
    return table.reindex(columns=list(types)).astype(types).fillna({"text": ""}).reset_index(drop=True)
