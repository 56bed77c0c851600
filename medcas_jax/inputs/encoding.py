"""A cohort as numbers, by way of a vocabulary learned without the test patients."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from medcas_jax.inputs import columns
from medcas_jax.inputs.events import event_features
from medcas_jax.inputs.notes import note_features
from medcas_jax.inputs.stays import stay_table
from medcas_jax.inputs.vocabulary import Vocabulary
from medcas_jax.records.schema import Cohort, Outcome


class EncodedStays(NamedTuple):
    """N stays in order of patient and time.

    Attributes:
        position: (N,) 0 at each patient's first stay.
        codes: Stays by embedded codes.
        groups: (N, B) the stay's groups, as bits packed by `np.packbits`.
        features: (N, F) standardised inputs such as age, events and notes. The paper's protocol has none.
        log_gap: (N,) log(1 + days) of the wait before the stay (the paper's Delta).
        log_days: (N,) log(1 + days) of the wait after it, cut at the horizon.
        cause: (N,) what ended that wait: 0 a readmission, 1 death, -1 nothing within the horizon.
        has_wait: (N,) whether the wait is learned from.
        next_stay: (N,) the stay whose groups are learned from this one; -1 if none, or if it has no codes.
    """

    position: np.ndarray
    codes: sparse.csr_array
    groups: np.ndarray
    features: np.ndarray
    log_gap: np.ndarray
    log_days: np.ndarray
    cause: np.ndarray
    has_wait: np.ndarray
    next_stay: np.ndarray


def encode(cohort: Cohort, vocabulary: Vocabulary) -> EncodedStays:
    """Encodes every stay. An unseen code still counts through its group, if that is known."""
    stays = cohort.stays
    (days, cause), next_stay, has_wait = (
        waits(cohort),
        stays["next_stay"].to_numpy(),
        stays["is_row"].to_numpy(),
    )
    if not cohort.rules.traits.follows_discharges:
        has_wait = has_wait & (cause == 0)
    else:
        cause[days > cohort.rules.horizon_days] = -1
        days = np.minimum(days, cohort.rules.horizon_days)
    inputs = vocabulary.inputs if cohort.rules.traits.reads_inputs else []
    has_next = has_wait & (next_stay >= 0) & (np.diff(cohort.codes.indptr)[next_stay] > 0)
    return EncodedStays(
        position=stays["position"].to_numpy(np.int32),
        codes=_renumber(cohort.codes, vocabulary.code_ids(cohort), vocabulary.num_codes),
        groups=_pack_bits(cohort.groups, vocabulary.group_ids(cohort), len(vocabulary.group_names)),
        features=np.hstack(
            [
                columns.features(inputs, stay_table(cohort)),
                event_features(vocabulary.events or [], cohort),
                note_features(vocabulary.notes, cohort),
            ]
        ),
        log_gap=np.log1p(stays["gap_days"].to_numpy(np.float32)),
        log_days=np.log1p(days).astype(np.float32),
        cause=cause.astype(np.int32),
        has_wait=has_wait,
        next_stay=np.where(has_next, next_stay, -1),
    )


def waits(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """The days of the wait after each stay, however long, and its `EncodedStays.cause`."""
    outcome = cohort.stays["outcome"].to_numpy()
    cause = np.select([outcome == Outcome.READMITTED, outcome == Outcome.DIED], [0, 1], -1)
    return np.nan_to_num(cohort.stays["days"].to_numpy(float)), cause


def _renumber(matrix: sparse.csr_array, ids: np.ndarray, size: int) -> sparse.csr_array:
    places = ids[matrix.indices]
    kept = (places >= 0) & (places < size)
    starts = np.concatenate([[0], np.cumsum(kept)])[matrix.indptr]
    return sparse.csr_array((kept[kept], places[kept], starts), shape=(matrix.shape[0], size))


def _pack_bits(matrix: sparse.csr_array, ids: np.ndarray, size: int) -> np.ndarray:
    places = ids[matrix.indices]
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))[places >= 0]
    places = places[places >= 0]
    bits = np.zeros((matrix.shape[0], -(-size // 8)), np.uint8)
    np.bitwise_or.at(bits, (rows, places // 8), (128 >> places % 8).astype(np.uint8))
    return bits
