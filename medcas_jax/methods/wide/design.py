"""What the wide path reads at each discharge: sparse columns, in blocks that are shrunk alike."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from medcas_jax.inputs.encoding import EncodedStays
from medcas_jax.inputs.vocabulary import Block
from medcas_jax.numerics.ragged import ranges
from medcas_jax.settings import Count, Positive

_NUMBER_SCALE = 0.5  # A number then varies about as much as a common group.
_MOST_SCORE, _NO_STEP = 2.0, 4.0
_MOST_GROUPS, _MOST_CURVES, _FEWEST_ROWS = 300, 24, 20
_MOST_ROWS, _ROWS_AT_ONCE = 150_000, 20_000  # To choose the columns from, and to make them of.
_STEP_QUANTILES = (0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92)
NOW, EVER, RECENT, NEW, CODES, STEPS, SQUARES = range(len(Block), len(Block) + 7)
"""The blocks that follow those of `Block`."""


@dataclasses.dataclass(frozen=True)
class Memory:
    """How much of a record the wide path reads.

    Attributes:
        earlier_stays: How many stays before the latest. It bounds the work for a very long history.
        fade_days: How fast a group of an earlier stay fades: between a relapse's weeks and a year.
        count_fade_days: The same for three counts of earlier stays: of weeks, months and years.
        codes: How many of the commonest codes count beyond their groups.
    """

    earlier_stays: Count = 24
    fade_days: Positive = 120.0
    count_fade_days: tuple[Positive, Positive, Positive] = (30.0, 180.0, 1000.0)
    codes: Count = 500


class Record(NamedTuple):
    """What is known at N discharges, over G groups.

    Attributes:
        now: (N, G) the stay's own groups.
        counts: (N, G) how many of the latest stays had each, this one included.
        recent: (N, G) the earlier stays with each, fading with the days at home since, up to 1.
        new: (N, G) 1 in the stay where the group first appeared, and fading from then on.
        stays: (N,) how many stays `counts` is over.
        codes: The stay's own codes.
        numbers: (N, F + 8) the encoded features and summaries of the history; NaN where there is none.
    """

    now: sparse.csr_array
    counts: sparse.csr_array
    recent: sparse.csr_array
    new: sparse.csr_array
    stays: np.ndarray
    codes: sparse.csr_array
    numbers: np.ndarray

    def only(self, kept: np.ndarray | slice) -> Record:
        return Record(*(part[kept] for part in self))


def groups_of(stays: EncodedStays, rows: np.ndarray) -> sparse.csr_array:
    """The groups of these stays, unpacked into 8 columns a byte."""
    packed, width = stays.groups[rows], 8 * stays.groups.shape[1]
    filled = np.flatnonzero(packed != 0)
    bits = np.flatnonzero(np.unpackbits(packed.ravel()[filled]).view(bool))
    cells = 8 * filled[bits >> 3] + (bits & 7)
    starts = np.searchsorted(cells, width * np.arange(len(rows) + 1))
    index = sparse.get_index_dtype(maxval=len(cells))
    entries = np.ones(len(cells), np.float32), (cells % width).astype(index), starts.astype(index)
    return sparse.csr_array(entries, (len(rows), width))


def read(stays: EncodedStays, rows: np.ndarray, blocks: np.ndarray, memory: Memory, coded: bool) -> Record:
    """The record at each of `rows`. If not `coded`, as it is before that stay's codes and note are written.

    `blocks` is the `Block` of each of the encoded features.
    """
    position, size = stays.position[rows], len(stays.position)
    lengths = np.zeros(size, int)
    np.maximum.at(lengths, rows - position, position + 1)
    seen = ranges(np.flatnonzero(lengths), lengths[lengths > 0])
    groups, place = groups_of(stays, seen), np.searchsorted(seen, rows)
    stay, group = groups.nonzero()
    firsts = np.unique(
        (stay - stays.position[seen][stay]).astype(np.int64) * groups.shape[1] + group, return_index=True
    )[1]
    new = sparse.csr_array((np.ones(len(firsts), np.float32), (stay[firsts], group[firsts])), groups.shape)

    back = np.minimum(position, memory.earlier_stays)
    own, earlier = np.repeat(np.arange(len(rows)), back), ranges(place - back, back)
    clock = np.cumsum(np.expm1(stays.log_gap[seen], dtype=float))
    days = clock[place[own]] - clock[earlier]

    def summed(weights: np.ndarray, matrix: sparse.csr_array) -> sparse.csr_array:
        return sparse.csr_array((weights.astype(np.float32), (own, earlier)), (len(rows), len(seen))) @ matrix

    now, new_now, codes = groups[place], new[place], stays.codes[rows, : memory.codes].astype(np.float32)
    features = stays.features[rows]
    if not coded:
        now, new_now, codes = (
            sparse.csr_array(part.shape, dtype=np.float32) for part in (now, new_now, codes)
        )
        features = features * (blocks != Block.NOTES)
    counts, fading = summed(np.ones(len(own)), groups) + now, np.exp(-days / memory.fade_days)
    repeated = now.multiply(groups[np.maximum(place - 1, 0)]).sum(axis=1) / np.maximum(now.sum(axis=1), 1)
    history = [
        *(np.where(position > 0, values, np.nan) for values in (stays.log_gap[rows], repeated)),
        *(np.log1p(np.bincount(own, np.exp(-days / fade), len(rows))) for fade in memory.count_fade_days),
        *(np.log1p(np.diff(matrix.indptr)) for matrix in (now, counts)),
        position == 0,
    ]
    numbers = np.hstack([features, np.column_stack(history)], dtype=np.float32)
    recent, new = summed(fading, groups).minimum(1), summed(fading, new) + new_now
    return Record(now, counts, recent, new, back + 1, codes, numbers)


class Design(NamedTuple):
    """Which columns are made of a `Record`, as learned from training rows.

    Attributes:
        centres: Of each number, and `scales` what it is then multiplied by. A flag is left as it is.
        limit: (1,) the size to which those scores are clipped.
        curved: The numbers that also have a square and steps, so that they may bend or have a threshold.
        thresholds: (curved, steps) where those steps are.
        kept: Which of all these columns vary in enough rows.
        blocks: The block of each that is kept.
    """

    centres: np.ndarray
    scales: np.ndarray
    limit: np.ndarray
    curved: np.ndarray
    thresholds: np.ndarray
    kept: np.ndarray
    blocks: np.ndarray

    @classmethod
    def learn(cls, record: Record, blocks: np.ndarray, outcome: np.ndarray) -> Self:
        """Where the numbers are many, those that go most with the (N,) `outcome` get the curves."""
        sample = slice(None, None, len(outcome) // _MOST_ROWS + 1)
        record, outcome = record.only(sample), outcome[sample]
        numbers = np.ma.masked_invalid(record.numbers)
        is_flag = ((numbers == 0) | (numbers == 1)).filled(True).all(axis=0)
        deviations = numbers.std(axis=0, dtype=float).filled(0)
        is_number = ~is_flag & (deviations > 1e-6)
        centres = np.where(is_number, numbers.mean(axis=0, dtype=float).filled(0), 0)
        scales = np.where(is_number, _NUMBER_SCALE / np.maximum(deviations, 1e-6), is_flag)
        limit = np.array([_MOST_SCORE])
        scores = _scores(record, centres, scales, limit)
        blocks = np.pad(blocks, (0, len(scales) - len(blocks)), constant_values=Block.OWN)
        bearing = np.abs((outcome - outcome.mean()) @ scores) + np.where(blocks == Block.OWN, len(outcome), 0)
        curved = np.argsort(-bearing * is_number, kind="stable")[: np.clip(is_number.sum(), 1, _MOST_CURVES)]
        # Halfway between two values that occur, so that rounding cannot move a row across.
        ranked = np.sort(scores[:, curved], axis=0).T
        below = np.quantile(ranked, _STEP_QUANTILES, axis=1, method="lower").T
        above = np.array(
            [own[np.searchsorted(own[:-1], at + 1e-4)] for own, at in zip(ranked, below, strict=True)]
        )
        thresholds = np.where(
            np.diff(below, prepend=-np.inf) > 0,
            np.maximum((below + above) / 2, below + 5e-5),
            _NO_STEP,
        )
        parts = _columns(record, scores, curved, thresholds)
        kinds = np.concatenate(
            [blocks, np.repeat(np.arange(NOW, SQUARES + 1), [part.shape[1] for part in parts[1:]])]
        )
        rows = np.concatenate([np.bincount(part.indices, minlength=part.shape[1]) for part in parts])
        is_kept = (rows >= _FEWEST_ROWS) | (kinds == Block.OWN)
        for kind in (NOW, EVER, RECENT, NEW):
            own = np.flatnonzero(kinds == kind)
            is_kept[own[np.argsort(-rows[own], kind="stable")[_MOST_GROUPS:]]] = False
        return cls(centres, scales, limit, curved, thresholds, np.flatnonzero(is_kept), kinds[is_kept])

    def matrix(self, record: Record) -> sparse.csr_array:
        """Rows by the columns that are kept."""

        def piece(record: Record) -> sparse.csr_array:
            scores = _scores(record, self.centres, self.scales, self.limit)
            parts = _columns(record, scores, self.curved, self.thresholds)
            whole = sparse.hstack(parts, "csr", np.float32)[:, self.kept]
            return sparse.csr_array((whole.data, *sparse.safely_cast_index_arrays(whole)), whole.shape)

        if len(record.stays) <= _ROWS_AT_ONCE:
            return piece(record)
        firsts = range(0, len(record.stays), _ROWS_AT_ONCE)
        return sparse.vstack(
            [piece(record.only(slice(first, first + _ROWS_AT_ONCE))) for first in firsts], "csr"
        )

    def plain(self, columns: sparse.csr_array) -> sparse.csr_array:
        """A `matrix` without its steps and squares, which trees find for themselves."""
        return columns[:, : np.sum(self.blocks < STEPS)]


def _scores(record: Record, centres: np.ndarray, scales: np.ndarray, limit: np.ndarray) -> np.ndarray:
    return np.nan_to_num((record.numbers - centres) * scales).clip(-limit, limit).astype(np.float32)


def _columns(
    record: Record, scores: np.ndarray, curved: np.ndarray, thresholds: np.ndarray
) -> list[sparse.csr_array]:
    steps = (scores[:, curved, None] > thresholds).reshape(len(scores), thresholds.size)
    parts = (
        scores,
        record.now,
        record.counts.sign(),
        record.recent,
        record.new,
        record.codes,
        steps,
        scores[:, curved] ** 2,
    )
    return [sparse.csr_array(part, dtype=np.float32) for part in parts]
