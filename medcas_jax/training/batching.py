"""Encoded visits as batches of one to four fixed shapes."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from medcas_jax.inputs.encoding import EncodedStays
from medcas_jax.model.network import Batch
from medcas_jax.numerics.ragged import ranges
from medcas_jax.numerics.rounding import round_up
from medcas_jax.training import packing

# A batch to forecast fits a CPU's cache, or is wide enough to keep an accelerator busy.
_CPU_FORECAST_VISITS, _ACCELERATOR_FORECAST_VISITS = 2048, 16_384
_FEWEST_VISITS_TO_CUT = 768
_USUAL_CODES = 8  # A forecast has room for so many a visit, so that a fuller grid is no new shape.


class Layout(NamedTuple):
    """How devices take a batch. Where there are pieces, their size does not change whom a batch holds.

    Attributes:
        shards: Devices that share each piece.
        piece_visits: The most visits that a device takes at once, unless one row is longer. `None` if a batch
            must be taken whole.
        lanes: Pieces that are worth having for their own sake, since they can be taken side by side.
    """

    shards: int = 1
    piece_visits: int | None = None
    lanes: int = 1

    def pieces(self, rows: int, steps: int) -> int:
        """How many to cut a batch of so many rows into."""
        rows = math.ceil(rows / self.shards)
        if self.piece_visits is None or rows * steps < _FEWEST_VISITS_TO_CUT:
            return 1
        pieces = min(rows, self.lanes * math.ceil(rows * steps / self.piece_visits / self.lanes))
        return math.ceil(rows / math.ceil(rows / pieces))


class Lot(NamedTuple):
    """One batch before it is built.

    Attributes:
        rows: (shards, R, T + X) stays, -1 for none: a row's T steps, then X that only the graph loss sees.
        steps: T.
        extras: Room in a shard for those last visits.
        edges: Room in a shard for visit-code edges.
        next_groups: Room in a shard for the groups of the next visits.
    """

    rows: np.ndarray
    steps: int
    extras: int
    edges: int
    next_groups: int

    @property
    def shape(self) -> tuple[int, ...]:
        """Lots of one shape share a compiled program."""
        return (*self.rows.shape[:2], self.steps, self.extras, self.edges, self.next_groups)

    def pieces(self, devices: int) -> list[Lot]:
        """Lots of one shard for each device, which together are this one."""
        return [self._replace(rows=rows) for rows in np.split(self.rows, len(self.rows) // devices)]


_WHOLE = Layout()


class TrainingBatches:
    """Deals training patients into batches, afresh for each epoch.

    Rows are ranked by their number of codes, and each batch takes one row from each band of that ranking.
    Batches then hold nearly equal numbers of codes, and a bound on them is known before any is dealt.

    Attributes:
        weights: For each stay, its weight in a batch's loss.
        steps_per_epoch: Batches in each epoch, and `visits` how many they hold.
    """

    def __init__(
        self,
        visits: EncodedStays,
        rows: np.ndarray,
        *,
        batch_visits: int,
        epochs: int,
        layout: Layout = _WHOLE,
        weights: np.ndarray | None = None,
        graph: str | None = None,
        rounded: bool = False,
    ) -> None:
        """Packs the histories of the stays in `rows`, which are those that are learned from.

        Args:
            visits: The encoded cohort.
            rows: Rising stay numbers.
            batch_visits: The most visits in a batch, unless one history is longer.
            epochs: How often the data will be seen, which decides how many shapes are worth compiling.
            layout: How devices take a batch.
            weights: How much each stay counts. Without them, each patient counts equally (Eq. 13), and
                batches that can be cut hold equal numbers of patients: `batch_visits` is then their mean.
            graph: Whose edges the graph loss gets: `own` visits, `random` ones, or none.
            rounded: Whether to pad to round sizes, which pays where compiling outlasts the steps.
        """
        self._visits, self._layout, self._graph, self._rounded = visits, layout, graph, rounded
        firsts, lengths = _histories(visits, rows)
        ends = np.append(np.flatnonzero(visits.position == 0), len(visits.position))
        totals = ends[np.searchsorted(ends, firsts, side="right")] - firsts
        self._own = ranges(firsts, totals)
        self._after = np.zeros(len(visits.position) + 1, int)
        if graph == "own":
            self._after[firsts + lengths - 1] = totals - lengths
        order = np.random.default_rng(0).permutation(len(firsts))
        self.visits = int(lengths.sum())

        def width(packed: np.ndarray) -> int:
            if weights is not None or layout.piece_visits is None:
                return batch_visits // packed.shape[1]
            share = np.sum(visits.position[packed[packed >= 0]] == 0) / len(firsts)
            return math.ceil(len(packed) / max(1, round(share * self.visits / batch_visits)))

        self._shelves = [
            self._shelve(packed, max(1, width(packed)))
            for packed in packing.pack_for_training(
                firsts[order], lengths[order], batch_visits, epochs, rounded
            )
        ]
        self.steps_per_epoch = sum(bands.shape[1] for bands, *_ in self._shelves)
        self.weights = np.zeros(len(visits.position), np.float32)
        if weights is None:
            self.weights[self._own] = np.repeat(1 / totals / len(totals), totals)
        else:
            self.weights[self._own] = weights[self._own] / weights[rows].sum()
        self.weights *= self.steps_per_epoch

    def epoch(self, seed: int, epoch: int) -> list[Lot]:
        rng = np.random.default_rng([seed, epoch])
        lots = []
        for bands, places, *sizes in self._shelves:
            order = rng.random(bands.shape[:2]).argsort(axis=1)
            dealt = np.take_along_axis(bands, order[..., None], axis=1).swapaxes(0, 1)
            if self._graph == "random":
                steps = sizes[0]
                dealt[..., steps:] = self._like(dealt[..., :steps], rng)
            lots += [Lot(np.where(places[..., None] < 0, -1, rows[places]), *sizes) for rows in dealt]
        return [lots[index] for index in rng.permutation(len(lots))]

    def build(self, lot: Lot) -> Batch:
        batch = build(self._visits, lot, self.weights)
        if self._graph == "random":
            weights = np.asarray(batch.graph_weight).reshape(len(lot.rows), -1)
            weights[:, : lot.rows.shape[1] * lot.steps] = 0
        return batch

    def _shelve(self, rows: np.ndarray, width: int) -> tuple[Any, ...]:
        """Sorts a shape's rows into (width, batches, T + X) bands.

        Returns:
            Those; the (shards, R) band of each place in a `Lot`, or -1; and a `Lot`'s sizes.
        """
        steps, batches = rows.shape[1], -(-len(rows) // width)
        width = min(width, self._round(-(-len(rows) // batches)))
        shards = self._layout.shards * self._layout.pieces(width, steps)
        rows = np.hstack([rows, rows if self._graph == "random" else self._trailing(rows)])
        rows = np.vstack([rows, np.full((width * batches - len(rows), rows.shape[1]), -1, rows.dtype)])
        loads = _code_counts(self._visits, rows).sum(axis=1)
        order = np.argsort(loads, kind="stable").reshape(width, batches)

        places = _share(np.arange(width), shards)
        if shards > self._layout.shards * self._layout.lanes:
            # Attention reads as far back as a piece's longest history, so like rows go together.
            pairs = (self._visits.position[rows[:, :steps]] * (rows[:, :steps] >= 0)).sum(axis=1)
            places = np.append(np.argsort(pairs[order].sum(axis=1)), places[places < 0]).reshape(shards, -1)

        def bound(counts: np.ndarray) -> int:
            return int(np.append(counts[order].max(axis=1), 0)[places].sum(axis=1).max())

        extras = bound((rows[:, steps:] >= 0).sum(axis=1))
        extras = max(extras, width * steps // shards) if self._rounded else extras
        next_groups = bound(_next_group_counts(self._visits, rows[:, :steps]).sum(axis=1))
        sizes = map(self._round, (extras, max(1, bound(loads)), max(1, next_groups)))
        return rows[order], places, steps, *sizes

    def _round(self, size: int) -> int:
        return round_up(size, 2) if self._rounded else size

    def _trailing(self, rows: np.ndarray) -> np.ndarray:
        """For each row, its patients' stays after the last that is learned from."""
        counts = self._after[rows]
        totals = counts.sum(axis=1)
        trailing = np.full((len(rows), totals.max()), -1, rows.dtype)
        trailing[np.arange(totals.max()) < totals[:, None]] = ranges(rows.ravel() + 1, counts.ravel())
        return trailing

    def _like(self, stays: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """In place of each stay, a random training stay with as many codes, so that the bounds still hold."""
        pool = self._own[np.argsort(_code_counts(self._visits, self._own), kind="stable")]
        sizes, wanted = _code_counts(self._visits, pool), _code_counts(self._visits, stays)
        low, high = np.searchsorted(sizes, wanted), np.searchsorted(sizes, wanted, side="right")
        return np.where(stays >= 0, pool[rng.integers(low, np.maximum(high, low + 1))], -1)


def forecast_lots(visits: EncodedStays, rows: np.ndarray, shards: int = 1) -> list[Lot]:
    """Lots of one shape that cover the stays in `rows` and their histories.

    Sizes are rounded up coarsely, so that other data meets a program that is already compiled.
    """
    firsts, lengths = _histories(visits, rows)
    room = _CPU_FORECAST_VISITS if jax.default_backend() == "cpu" else _ACCELERATOR_FORECAST_VISITS
    steps = _power_above(max(16 if lengths.sum() < 8 * room else 64, lengths.max()), 4)
    (packed,) = packing.pack(firsts, lengths, [steps])
    width = shards * min(max(1, room // steps), _power_above(-(-len(packed) // shards), 4))
    count = -(-len(packed) // width)
    packed = np.vstack([packed, np.full((count * width - len(packed), steps), -1, packed.dtype)])
    dealt = np.array([_share(rows, shards) for rows in packed.reshape(count, width, steps)])
    loads = [counts(visits, dealt).sum(axis=(2, 3)).max() for counts in (_code_counts, _next_group_counts)]
    entries = _power_above(max(1024, _USUAL_CODES * steps * width // shards, *loads), 2)
    return [Lot(rows, steps, 0, entries, entries) for rows in dealt]


def build(visits: EncodedStays, lot: Lot, weights: np.ndarray | None = None) -> Batch:
    """Builds a lot's arrays on the host. Shards are joined along the first axis of every array."""
    grid = grid_stays(lot)
    stays = np.full((len(lot.rows), grid.size // len(lot.rows) + lot.extras), -1, np.int32)
    codes = np.zeros((len(lot.rows), lot.edges), np.int32)
    code_visits = np.full_like(codes, stays.shape[1])
    for shard, rows in enumerate(lot.rows):
        extras = rows[:, lot.steps :]
        listed = np.concatenate([rows[:, : lot.steps].T.ravel(), extras[extras >= 0]])
        counts = _code_counts(visits, listed)
        edges = ranges(visits.codes.indptr[listed], counts)
        stays[shard, : len(listed)] = listed
        codes[shard, : len(edges)] = visits.codes.indices[edges]
        code_visits[shard, : len(edges)] = np.repeat(np.arange(len(listed)), counts)

    def weigh(stays: np.ndarray) -> np.ndarray:
        return np.zeros(stays.shape, np.float32) if weights is None else weights[stays] * (stays >= 0)

    next_stay, weight = visits.next_stay[grid], weigh(grid)
    next_groups = visits.groups[next_stay] * ((grid >= 0) & (next_stay >= 0))[..., None]
    next_group_visit, next_group = _list_groups(next_groups, lot)
    arrays: dict[str, Any] = {
        "position": visits.position[grid] * (grid >= 0),
        "stay": stays.ravel(),
        "code": codes.ravel(),
        "code_visit": code_visits.ravel(),
        **{
            name: getattr(visits, name)[grid]
            for name in ("groups", "features", "log_gap", "log_days", "cause")
        },
        "next_groups": next_groups,
        "next_group": next_group,
        "next_group_visit": next_group_visit,
        "group_weight": weight * (next_stay >= 0),
        "time_weight": weight * visits.has_wait[grid],
        "graph_weight": weigh(stays.ravel()),
    }
    return Batch(**arrays)


def grid_stays(lot: Lot) -> np.ndarray:
    """(shards * T, R) stays of the grid, in the order of a network's outputs."""
    return lot.rows[:, :, : lot.steps].swapaxes(1, 2).reshape(-1, lot.rows.shape[1])


def locate(visits: EncodedStays, lots: list[Lot], rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each of some lots of one shape, which entries of `rows` it holds, and where in its outputs."""
    stays = np.concatenate([grid_stays(lot).ravel() for lot in lots])
    places = np.zeros(len(visits.position), int)
    places[stays[stays >= 0]] = np.flatnonzero(stays >= 0)
    holder, cell = np.divmod(places[rows], len(stays) // len(lots))
    ends = np.cumsum(np.bincount(holder, minlength=len(lots)))
    return [(own, cell[own]) for own in np.split(np.argsort(holder), ends[:-1])]


def _list_groups(bits: np.ndarray, lot: Lot) -> np.ndarray:
    """The visit and the group of each set bit of a (shards * T, R, B) grid, padded to the lot's room."""
    shards = bits.reshape(len(lot.rows), -1, bits.shape[-1])
    pairs = np.full((2, len(shards), lot.next_groups), shards.shape[1], np.int32)
    for shard, own in enumerate(shards):
        cells = np.flatnonzero(np.unpackbits(own).view(bool))
        pairs[:, shard, : len(cells)] = np.divmod(cells, 8 * own.shape[1])
    return pairs.reshape(2, -1)


def _histories(visits: EncodedStays, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each patient in `rows`, the first stay and how many there are up to the last of `rows`."""
    rows = np.sort(rows)
    firsts = rows - visits.position[rows]
    is_last = np.append(firsts[1:] != firsts[:-1], True)
    return firsts[is_last], visits.position[rows[is_last]].astype(int) + 1


def _share(rows: np.ndarray, shards: int) -> np.ndarray:
    """Deals (R, ...) rows in turn to (shards, R', ...), with empty rows to make them even."""
    rows = np.concatenate([rows, np.full((-len(rows) % shards, *rows.shape[1:]), -1, rows.dtype)])
    return rows.reshape(-1, shards, *rows.shape[1:]).swapaxes(0, 1)


def _code_counts(visits: EncodedStays, stays: np.ndarray) -> np.ndarray:
    return (visits.codes.indptr[stays + 1] - visits.codes.indptr[stays]) * (stays >= 0)


def _next_group_counts(visits: EncodedStays, stays: np.ndarray) -> np.ndarray:
    following = visits.next_stay[stays]
    counts = np.bitwise_count(visits.groups[following]).sum(axis=-1, dtype=int)
    return counts * (stays >= 0) * (following >= 0)


def _power_above(number: int, base: int) -> int:
    power = 1
    while power < number:
        power *= base
    return power
