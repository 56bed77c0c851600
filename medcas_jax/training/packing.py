"""Packing patients' histories end to end into rows, in very few shapes."""

import itertools

import numpy as np

from medcas_jax.numerics.rounding import round_up

_MAX_SHAPES = 3
_COMPILE_COST_STEPS = 60_000  # Compiling one more shape takes about as long as this many scan steps.


def pack_for_training(
    firsts: np.ndarray, lengths: np.ndarray, batch_visits: int, epochs: int, rounded: bool = False
) -> list[np.ndarray]:
    """Packs as `pack` does, in up to three shapes and one more for histories that are longer than a batch.

    Those are kept apart. Filled up with other patients, such a row would make one huge batch of all who come
    often, and Adam would not give it its due.
    """

    def room(longest: int) -> int:
        return round_up(longest, 2) if rounded else longest

    fits = lengths <= batch_visits
    packed = []
    if fits.any():
        *shorter, longest = _choose_steps(lengths[fits], batch_visits, epochs)
        packed += pack(firsts[fits], lengths[fits], [*shorter, min(room(longest), batch_visits)])
    if not fits.all():
        packed += pack(firsts[~fits], lengths[~fits], [room(int(lengths.max()))])
    return packed


def _choose_steps(lengths: np.ndarray, batch_visits: int, epochs: int) -> list[int]:
    """Chooses up to three row lengths, in rising order, for histories of the given lengths.

    Short rows make wide batches and so few sequential steps, but every shape has to be compiled.
    """
    longest = int(lengths.max())
    visits_up_to = np.cumsum(np.bincount(lengths, weights=lengths))
    candidates = [steps for steps in (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192) if steps < longest]

    def cost(steps: list[int]) -> float:
        batches = np.diff(visits_up_to[steps], prepend=0) / batch_visits
        return epochs * float(batches @ steps) + _COMPILE_COST_STEPS * len(steps)

    choices = itertools.chain.from_iterable(itertools.combinations(candidates, n) for n in range(_MAX_SHAPES))
    return min(([*shorter, longest] for shorter in choices), key=cost)


def pack(firsts: np.ndarray, lengths: np.ndarray, steps: list[int]) -> list[np.ndarray]:
    """Packs histories whole into rows, longest first, filling each row with the longest that still fit.

    Args:
        firsts: Each history's first stay.
        lengths: Its number of stays, 1 or more.
        steps: Row lengths in rising order; the last holds the longest history.

    Returns:
        For each row length that is used, a (rows, steps) array of stays, with -1 where a row has room left.
    """
    firsts = firsts[np.argsort(lengths, kind="stable")]
    left = np.bincount(lengths)
    begins = np.cumsum(left) - left
    packed: dict[int, list[np.ndarray]] = {}
    while left.any():
        size = next(size for size in steps if size >= np.flatnonzero(left)[-1])
        pattern = _fill(left, size)
        # All the rows of one pattern are made at once, so this loop does not grow with the patients.
        repeats = min(left[length] // times for length, times in pattern)
        rows, column = np.full((repeats, size), -1, np.int32), 0
        for length, times in pattern:
            left[length] -= repeats * times
            taken = firsts[begins[length] + left[length] :][: repeats * times]
            rows[:, column : column + times * length] = (taken[:, None] + np.arange(length)).reshape(
                repeats, -1
            )
            column += times * length
        packed.setdefault(size, []).append(rows)
    return [np.concatenate(rows) for _, rows in sorted(packed.items())]


def _fill(left: np.ndarray, room: int) -> list[tuple[int, int]]:
    """The lengths, and how many of each, that fill one row."""
    pattern = []
    for length in np.flatnonzero(left[: room + 1])[::-1].tolist():
        if times := min(room // length, int(left[length])):
            pattern.append((length, times))
            room -= times * length
    return pattern
