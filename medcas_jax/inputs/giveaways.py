"""Finding a covariate that all but gives the outcome away, as one filled in after the discharge would."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from medcas_jax.inputs.columns import COVARIATE, Category, Input, label
from medcas_jax.inputs.stays import stay_table
from medcas_jax.records.schema import Cohort, Outcome

_TELLING_AUC = 0.9  # Whole records reach about 0.8.
_FEWEST_CASES = 20
_BANDS = 20
_SOON_DAYS = 30.0


def giveaways(inputs: Sequence[Input], cohort: Cohort) -> list[str]:
    """A sentence for each covariate that by itself tells who is readmitted, or who dies."""
    rows = np.flatnonzero(cohort.stays["is_row"])
    stays, table = cohort.stays.iloc[rows], stay_table(cohort).iloc[rows]
    outcome, days, half = stays["outcome"].to_numpy(), stays["days"].to_numpy(), stays["patient"] % 2
    questions = {}
    for within in sorted({min(_SOON_DAYS, cohort.rules.horizon_days), cohort.rules.horizon_days}):
        is_known = (outcome != Outcome.CENSORED) | (days >= within)
        for end, words in ((Outcome.READMITTED, "is readmitted"), (Outcome.DIED, "dies")):
            questions[f"{words} within {within:g} days"] = ((outcome == end) & (days <= within), is_known)
    questions["is ever readmitted"] = (outcome == Outcome.READMITTED, np.ones(len(rows), bool))
    sentences = []
    for one in (one for one in inputs if one.name.startswith(COVARIATE) and one.name in table):
        band = _bands(one, table[one.name])
        aucs = {
            question: _held_out_auc(band[is_known], happened[is_known], half.to_numpy()[is_known])
            for question, (happened, is_known) in questions.items()
        }
        question = max(aucs, key=aucs.__getitem__)
        if aucs[question] >= _TELLING_AUC:
            sentences.append(
                f"The covariate {label(one.name)} all but gives the outcome away: by itself it tells who "
                f"{question}, with an AUC of {aucs[question]:.2f}. Unless it is known at discharge, these "
                "scores are too good and the forecasts will fail. Take it out of --covariates."
            )
    return sentences


def _bands(one: Input, cells: pd.Series) -> np.ndarray:
    """Each cell's level, or its band of values, from 0. Unknown values have a band too."""
    if isinstance(one, Category):
        return one.places(cells) + 1
    scores = pd.Series(one.scale.apply(one.read(cells)["number"].to_numpy()))
    return np.ceil(_BANDS * scores.rank(pct=True)).fillna(0).to_numpy(int)


def _held_out_auc(band: np.ndarray, happened: np.ndarray, half: np.ndarray) -> float:
    """The AUC of each band's rate among the other half of the patients."""
    cases, others = happened.sum(), (~happened).sum()
    if min(cases, others) < _FEWEST_CASES:
        return 0.5
    hits, sizes = (np.bincount(2 * band + half, weights, 2 * band.max() + 2) for weights in (happened, None))
    rates = ((hits + happened.mean()) / (sizes + 1))[2 * band + 1 - half]
    return float((pd.Series(rates).rank()[happened].sum() - cases * (cases + 1) / 2) / (cases * others))
