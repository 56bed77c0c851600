"""The simpler forecasts that are fitted with every run, and stand beside it wherever it is scored."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from medcas_jax.evaluation import principal
from medcas_jax.evaluation.findings import LOGISTIC, LOGISTIC_ROWS
from medcas_jax.forecast import Forecast
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.methods.baselines.reference import REFERENCES
from medcas_jax.methods.contract import Method, Params, Problem
from medcas_jax.methods.neural.network_method import NetworkMethod
from medcas_jax.methods.registry import CountsMethod, ReferenceMethod
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.steps import fit_steps

STEPS = "steps"
_PRINCIPAL = "principal"
_COUNTS_LOGISTIC = CountsMethod(boosted=False)


def reads_record(method: Method) -> bool:
    """Whether its risks follow a stay's codes, events and note, as far as the records have them."""
    return isinstance(method, NetworkMethod | CountsMethod)


def fit_references(problem: Problem, method: Method) -> dict[str, Params]:
    """What each reference learns, by name. A method that is no richer gets no logistic regression."""
    cohort, vocabulary = problem.cohort, problem.vocabulary
    fitted: dict[str, Params] = {kind: ReferenceMethod(kind).fit(problem).params for kind in REFERENCES}
    fitted[_PRINCIPAL] = principal.fit_references(cohort, problem.train_rows, vocabulary.target_names)
    is_richer = method != _COUNTS_LOGISTIC and not isinstance(method, ReferenceMethod)
    if is_richer and cohort.rules.traits.follows_discharges:
        fitted[LOGISTIC] = _COUNTS_LOGISTIC.fit(_quick(problem)).params
    if reads_record(method) and (steps := fit_steps(_quick(problem))):
        fitted[STEPS] = steps
    return fitted


def forecast_references(
    fitted: Mapping[str, Params],
    vocabulary: Vocabulary,
    cohort: Cohort,
    rows: np.ndarray,
    times_days: np.ndarray,
    with_principal: bool,
) -> dict[str, Forecast]:
    """The references' forecasts, by name. A run of format 1 has only the plainest."""
    about = (cohort, rows, times_days)
    found: dict[str, Forecast] = {
        kind: ReferenceMethod(kind).forecast(fitted[kind], vocabulary, *about) for kind in REFERENCES
    }
    if LOGISTIC in fitted:
        risks = _COUNTS_LOGISTIC.forecast(fitted[LOGISTIC], _risks_only(vocabulary), *about)
        found[LOGISTIC] = risks._replace(group_probs=None)
    if with_principal and _PRINCIPAL in fitted:
        chances = principal.forecast_references(fitted[_PRINCIPAL], cohort, rows, vocabulary.target_names)
        for kind, probs in zip(("frequent", "repeat"), chances, strict=True):
            found[kind] = found[kind]._replace(principal_probs=probs)
    return found


def _quick(problem: Problem) -> Problem:
    """The problem of the risks alone, on a random sample of a large cohort's discharges."""
    rng, share = np.random.default_rng(problem.seed), LOGISTIC_ROWS / len(problem.train_rows)
    train, validation = (
        rows[rng.random(len(rows)) < share] for rows in (problem.train_rows, problem.validation_rows)
    )
    return problem._replace(
        vocabulary=_risks_only(problem.vocabulary), train_rows=train, validation_rows=validation
    )


def _risks_only(vocabulary: Vocabulary) -> Vocabulary:
    """A model for every group would take longer to fit than the run itself."""
    return dataclasses.replace(vocabulary, num_targets=0)
