"""Importing this makes three of MinAtar's games cheaper, with the same rules.

They spend much of their time in NumPy's general forms and its scalars, so they get narrower ones.
"""

import types
from typing import Any

import numpy as np
from minatar.environments import breakout, freeway, space_invaders
from numpy._core.multiarray import count_nonzero

_randomize_cars = freeway.Env._randomize_cars
_SIDE = 10  # Of every map.
_ROLLED = {shift: np.roll(np.arange(_SIDE), shift) for shift in (-1, 1)}


def _randomize_with_python_integers(game: Any, initialize: bool = False) -> None:
    _randomize_cars(game, initialize)
    game.cars = [list(map(int, car)) for car in game.cars]


_quicker = {  # These games' maps hold only 0 and 1.
    "zeros": lambda shape, dtype=bool: np.zeros(shape, dtype),
    "roll": lambda array, shift, axis: array.take(_ROLLED[shift], axis),
    "sum": count_nonzero,
    "count_nonzero": count_nonzero,
}
breakout.np = space_invaders.np = types.SimpleNamespace(**vars(np) | _quicker)
freeway.Env._randomize_cars = _randomize_with_python_integers
