"""What was typical in training: the risk, and the value of each input beside the codes."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from medcas_jax.inputs.columns import COVARIATE, Category, Input, Number, is_latest, label
from medcas_jax.inputs.notes import MOST_NAMED
from medcas_jax.methods.registry import ReferenceMethod
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run

_OWN_COLUMNS = {
    "age": ("age", "Age"),
    "length_of_stay": ("length_days", "Days in hospital"),
    "sex": ("sex", "Sex"),
    "admission_type": ("admission_type", "Admission"),
    "discharge_status": ("discharge_status", "Discharge"),
}


class Typical(NamedTuple):
    """An input's typical value: a number's mean as the model scales it, or the commonest category.

    Attributes:
        title: What the reader calls the input.
        column: Of `Cohort.stays`, or of `Cohort.covariates` if `covariate` says how that is read.
        value: `None` for the note, since a stay without one counts as having the average note.
    """

    title: str
    column: str
    value: float | str | None
    covariate: Input | None = None

    def cells(self, cohort: Cohort) -> pd.Series:
        if self.covariate is None:
            return cohort.stays[self.column]
        cells = cohort.covariates[self.column]
        return self.covariate.read(cells)["number"] if isinstance(self.covariate, Number) else cells

    def put(self, cohort: Cohort, stays: np.ndarray) -> Cohort:
        """The cohort with this value in place of each patient's latest, in the stays that a mask marks.

        Other values of earlier stays are kept, so that the effect is that of the value which is named. An age
        never stays the same, and is replaced throughout.
        """
        cells = self.cells(cohort).astype(float if isinstance(self.value, float) else object)
        kinds, patient = cells.factorize()[0], cohort.stays["patient"].to_numpy()
        is_same = (kinds == kinds[is_latest(patient)][patient]) | (self.column == "age")
        changed = {self.column: cells.mask(stays & is_same, self.value)}
        if self.covariate is None:
            return dataclasses.replace(cohort, stays=cohort.stays.assign(**changed))
        return dataclasses.replace(cohort, covariates=cohort.covariates.assign(**changed))

    def words(self, cohort: Cohort, rows: np.ndarray) -> list[str]:
        """Such as `sodium: 128 (typical: 138)`, for each of these stays."""
        if self.value is None:
            return [self.title] * len(rows)
        cells, typical = self.cells(cohort).iloc[rows], self.value
        if self.covariate is None and not isinstance(typical, str):  # Years, days and points.
            cells, typical = cells // 1 if self.column == "age" else cells.round(), round(typical)
        return [compared(self.title, written(cell), typical) for cell in cells]


def typical_inputs(run: Run, cohort: Cohort) -> list[Typical]:
    """Those that the run reads and the cohort has."""
    if isinstance(run.method, ReferenceMethod):
        centre = run.params.get("centre")
        return [] if centre is None else [Typical("LACE score", "lace", float(centre[0]))]
    found = []
    for one in (one for one in run.inputs if isinstance(one, Number) or one.levels):
        value, name = typical_value(one), label(one.name)
        if one.name in _OWN_COLUMNS:
            column, title = _OWN_COLUMNS[one.name]
            found.append(Typical(title, column, np.expm1(float(value)) if column == "length_days" else value))
        elif one.name.startswith(COVARIATE) and name in cohort.covariates:
            found.append(Typical(name, name, value, one))
    notes = run.vocabulary.notes  # If its words are all that is read, each is a reason of its own.
    if notes and notes.width > len(notes.words[:MOST_NAMED]) and "text" in cohort.stays:
        found.append(Typical("What the discharge note says", "text", None))
    return found


def typical_risks(
    run: Run, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray, elapsed_days: np.ndarray | None
) -> np.ndarray:
    """(N, K) the risks of training's patients as a whole, after as long at home."""
    constant = dataclasses.replace(
        run.members[0], method=ReferenceMethod("constant"), params=run.references["constant"]
    )
    return np.asarray(constant.look_ahead(cohort, rows, times_days, elapsed_days).forecast.readmitted)


def typical_value(one: Input) -> float | str:
    if isinstance(one, Category):
        return one.levels[int(np.argmax(one.shares[: len(one.levels)]))]
    return float(np.interp(0, one.scale.scores, one.scale.knots))


def compared(title: str, value: str, typical: float | str) -> str:
    return f"{title}: {value} (typical: {written(typical)})"


def written(cell: object) -> str:
    """A value with about as many digits as a reader needs."""
    if pd.isna(cell):
        return "not recorded"
    if not isinstance(cell, float):
        return str(cell).upper() if cell in ("f", "m") else str(cell)
    return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
