"""How many rows of a batch are replayed. It counts in fractions, since 10 × 0.7 is not 7."""

import functools
import math
from fractions import Fraction


def num_replayed(update: int, batch_size: int, ratio: float) -> int:
    """Fractions of a row carry over from one update to the next."""
    rows = batch_size * _exact(ratio)
    return math.floor((update + 1) * rows) - math.floor(update * rows)


def most_replayed(batch_size: int, ratio: float) -> int:
    """Also bounds each share of a batch whose rows are dealt out to devices in turn."""
    return math.ceil(batch_size * _exact(ratio))


def num_added(fresh: int, ratio: float, devices: int) -> int:
    """The fewest rows that make up this share beside `fresh` ones, with as many on each device."""
    share = _exact(ratio)
    return devices * math.ceil(Fraction(fresh, devices) * share / (1 - share))


@functools.cache
def _exact(ratio: float) -> Fraction:
    return Fraction(ratio).limit_denominator(10**9)
