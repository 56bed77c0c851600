"""Which forecasts get reasons, and the columns that give them."""

from typing import Any, Literal

import numpy as np

from medcas_jax.model.default import DefaultConfig
from medcas_jax.prediction import removal
from medcas_jax.prediction.causes import Causes
from medcas_jax.prediction.choice import Choice
from medcas_jax.prediction.texts import texts, words
from medcas_jax.records import histories
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.run import Run

Reasons = int | Literal["auto", "all", "each"]
"""How many of the riskiest get reasons. `each` is `all`, but in a very long record tries only the last stay's
codes; `auto` is as many as a few seconds allow."""

BUDGET_STAYS = 750_000
_QUADRATIC_FROM_STAYS = 500  # In a longer history, the paper's attention takes most of the time.
_SMALLEST_CODE_EFFECT = 5e-5
# An effect matters from half a percentage point, or from a twentieth of a low risk if it shows as 0.1 point.
_MATTERS, _MATTERS_SHARE, _SHOWS = 0.005, 0.05, 0.0005


def is_too_long(run: Run, cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    """(N,) whether trying every code of a record would take more than a few seconds."""
    is_quadratic = not isinstance(getattr(run.method, "network", None), DefaultConfig)
    slowdown = np.maximum(1, is_quadratic * histories.lengths_of(cohort, rows) / _QUADRATIC_FROM_STAYS)
    return slowdown * Causes(run, cohort).cost(rows) > BUDGET_STAYS


def reason_columns(
    run: Run, cohort: Cohort, choice: Choice, risks: np.ndarray, reasons: Reasons, count: int
) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """The `count` codes that move each of the (N,) risks most; the same of any kind, in words; and notes."""
    rows, size, kinds = choice.rows, len(risks), Causes(run, cohort)
    ranking = np.argsort(-risks.round(6), kind="stable")[: np.isfinite(risks).sum()]
    chosen = ranking[:reasons] if isinstance(reasons, int) else ranking
    if reasons == "auto" and (costs := kinds.cost(rows[ranking])).sum() > BUDGET_STAYS:
        is_short = costs <= BUDGET_STAYS / 10  # One very long record must not take everyone's share.
        chosen = ranking[is_short][np.cumsum(costs[is_short]) <= BUDGET_STAYS]
    is_long = is_too_long(run, cohort, rows) if reasons == "each" else np.zeros(size, bool)
    effects = removal.find_effects(run, cohort, choice, risks, chosen, is_long)
    sizes = np.abs(effects.changes)
    is_code = (effects.causes < len(cohort.code_names)) & (sizes >= _SMALLEST_CODE_EFFECT)
    matters = sizes >= np.clip(_MATTERS_SHARE * risks[effects.owners], _SHOWS, _MATTERS)
    codes, code_changes = effects.largest(is_code, size, count)
    causes, changes = effects.largest(matters, size, count)
    names, labels = words(cohort.code_names), words(cohort.group_labels).take(cohort.code_groups)
    of_codes: dict[str, Any] = {}
    in_words: dict[str, Any] = {}
    for at in range(count):
        of_codes[f"reason_code_{at + 1}"] = texts(names, codes[:, at])
        of_codes[f"reason_label_{at + 1}"] = texts(labels, codes[:, at])
        of_codes[f"reason_effect_{at + 1}"] = code_changes[:, at]
        said = words(kinds.in_words(rows, causes[:, at]))
        in_words |= {f"reason_{at + 1}": texts(said, np.arange(size)), f"effect_{at + 1}": changes[:, at]}
    notes = []
    if len(chosen) < len(ranking):
        notes.append(f"{len(chosen):,} of the riskiest forecasts have reasons. --reasons=all does all.")
    if long := int(is_long.sum()):
        notes.append(f"Very long records, where only the last stay's codes were tried as reasons: {long:,}.")
    return of_codes, in_words, notes
