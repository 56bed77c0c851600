"""What events and notes add: the wide path's hazard of readmission, fitted to more inputs at each step."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from medcas_jax.forecast import Forecast
from medcas_jax.inputs import encoding
from medcas_jax.inputs.vocabulary import Block, Vocabulary
from medcas_jax.methods.contract import Params, Problem
from medcas_jax.methods.neural import waits
from medcas_jax.methods.wide import design
from medcas_jax.methods.wide.design import Design, Memory, Record
from medcas_jax.methods.wide.exposure import Exposure
from medcas_jax.methods.wide.hazard import HazardFit, WideHazard
from medcas_jax.model.heads import hazard_knots
from medcas_jax.model.point_process import Hazard
from medcas_jax.records import histories
from medcas_jax.records.schema import Cohort
from medcas_jax.records.weights import stay_weights

_FIRST, _DEATH = "codes", "death"
_BLOCKS = {_FIRST: [Block.OWN], "events": [Block.LEVELS, Block.EVENTS], "notes": [Block.NOTES]}
_MEMORY, _NEWTON_STEPS = Memory(codes=100), 3  # So that all the steps take a few seconds.


def fit_steps(problem: Problem) -> Params:
    """Fits each step to its own inputs alone. Death competes alike in all, by age and the like.

    With neither events nor notes there is nothing to compare, and nothing is fitted.
    """
    vocabulary = problem.vocabulary
    if np.all(vocabulary.feature_blocks() == Block.OWN):
        return {}
    rows = np.sort(np.append(problem.train_rows, problem.validation_rows))
    weights, knots = (
        stay_weights(problem.cohort)[rows],
        hazard_knots(problem.cohort.rules.horizon_days).astype(float),
    )
    stays = problem.encoded()
    log_days, cause = stays.log_days[rows], stays.cause[rows]

    def fitted(name: str, which: int, record: Record, layout: Design) -> dict[str, dict[str, Any]]:
        fit, exposure = (
            HazardFit.start(knots, layout.blocks, 1),
            Exposure.of(knots, log_days, cause == which, weights),
        )
        fit.improve(layout.matrix(record), exposure, _NEWTON_STEPS)
        return {f"{name}/design": layout._asdict(), f"{name}/hazard": fit.model._asdict()}

    parts = {"memory": dataclasses.asdict(_MEMORY)}
    for name, record, blocks in _nested(stays, rows, vocabulary, _MEMORY):
        layout = Design.learn(record, blocks, (cause == 0) / (1 + log_days))
        parts |= fitted(name, 0, record, layout)
        if name == _FIRST:
            is_own = layout.blocks == Block.OWN
            parts |= fitted(
                _DEATH, 1, record, layout._replace(kept=layout.kept[is_own], blocks=layout.blocks[is_own])
            )
    return {f"{name}/{field}": np.asarray(one) for name, part in parts.items() for field, one in part.items()}


def forecast_steps(
    params: Params, vocabulary: Vocabulary, cohort: Cohort, rows: np.ndarray, times_days: np.ndarray
) -> dict[str, Forecast]:
    """Each step's risks of readmission, by the input that it adds."""
    memory = Memory(**{field: one.tolist() for field, one in _part(params, "memory").items()})
    knots, found = params[f"{_DEATH}/hazard/knots"], {}
    records = {
        name: record for name, record, _ in _nested(*_encoded(cohort, vocabulary, rows), vocabulary, memory)
    }

    def log_rates_of(name: str, record: Record) -> np.ndarray:
        columns = Design(**_part(params, f"{name}/design")).matrix(record)
        return WideHazard(**_part(params, f"{name}/hazard")).log_rates(columns)

    death = log_rates_of(_DEATH, records[_FIRST])
    for name, record in records.items():
        log_rates = np.stack([log_rates_of(name, record), death], axis=1)
        pieces = (np.tile(knots, (len(rows), 1)), log_rates[..., :-1], np.diff(log_rates) / np.diff(knots))
        hazard = Hazard._make(piece.astype(np.float32) for piece in pieces)
        risks = waits.summarise(hazard, times_days, cohort.rules.horizon_days).readmitted
        found[name] = Forecast(rows, times_days, vocabulary.target_names, readmitted=risks)
    return found


def _encoded(
    cohort: Cohort, vocabulary: Vocabulary, rows: np.ndarray
) -> tuple[encoding.EncodedStays, np.ndarray]:
    """Only the histories of `rows`, and where those stays are in them."""
    own, rows = histories.up_to(cohort, rows)
    return encoding.encode(own, vocabulary), rows


def _nested(
    stays: encoding.EncodedStays, rows: np.ndarray, vocabulary: Vocabulary, memory: Memory
) -> Iterator[tuple[str, Record, np.ndarray]]:
    """For each input that there is, the record without the later ones, and the blocks of its features."""
    blocks = vocabulary.feature_blocks()
    record, is_unread = design.read(stays, rows, blocks, memory, True), np.ones(len(blocks), bool)
    for name, own in _BLOCKS.items():
        is_added = np.isin(blocks, own)
        if name == _FIRST or is_added.any():
            is_unread = is_unread & ~is_added
            numbers = np.delete(record.numbers, np.flatnonzero(is_unread), axis=1)
            yield name, record._replace(numbers=numbers), blocks[~is_unread]


def _part(params: Mapping[str, np.ndarray], name: str) -> dict[str, Any]:
    return {key.removeprefix(f"{name}/"): one for key, one in params.items() if key.startswith(f"{name}/")}
