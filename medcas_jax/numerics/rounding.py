"""Round sizes, so that tomorrow's slightly larger extract meets programs that are already compiled."""


def round_up(number: int, sizes_a_doubling: int) -> int:
    """The next of so many evenly spaced sizes between powers of two: with 2, of 2, 3, 4, 6, 8, 12..."""
    step = max(1, (1 << max(0, int(number).bit_length() - 1)) // sizes_a_doubling)
    return -(-int(number) // step) * step
