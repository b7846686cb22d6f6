"""Importing this makes two of MinAtar's games cheaper, with the same rules.

They spend much of their time in NumPy's general forms and its scalars, so they get narrower ones.
"""

import functools
import types
from typing import Any

import numpy as np
from minatar.environments import freeway, space_invaders
from numpy._core.multiarray import count_nonzero

_randomize_cars = freeway.Env._randomize_cars


@functools.cache
def _rolled_indices(length: int, shift: int) -> np.ndarray:
    return np.roll(np.arange(length), shift)


def _randomize_with_python_integers(game: Any, initialize: bool = False) -> None:
    _randomize_cars(game, initialize)
    game.cars = [list(map(int, car)) for car in game.cars]


_quicker = {  # Its maps hold only 0 and 1.
    "zeros": functools.partial(np.zeros, dtype=bool),
    "roll": lambda array, shift, axis: array.take(_rolled_indices(array.shape[axis], shift), axis),
    "sum": count_nonzero,
    "count_nonzero": count_nonzero,
}
space_invaders.np = types.SimpleNamespace(**vars(np) | _quicker)
freeway.Env._randomize_cars = _randomize_with_python_integers
