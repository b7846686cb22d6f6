"""Stores transitions in memory."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.environments.spaces import Input, SharedSpec
from scalable_agent_v2.replay.transitions import Transition

_RECENT_PLANES = 4096


class Table:
    """Images are kept as planes, and a plane that has just been seen is shared, not copied.

    So a frame is stored once, though it appears in eight stacks of four.
    """

    def __init__(self, spec: SharedSpec, capacity: int) -> None:
        def column(each: Input) -> np.ndarray:
            if each.kind == "image":
                return np.full((capacity, each.shape[-1]), None)
            return np.zeros((capacity, *each.shape), each.dtype)

        self._layout = Transition(spec.inputs, None, None, None, spec.inputs)
        self._inputs: list[Any] = [*spec.inputs, None, None, None, *spec.inputs]
        self._columns = [
            *map(column, spec.inputs),
            np.zeros((capacity, *spec.actions.shape), spec.actions.dtype),
            *np.zeros((2, capacity), np.float32),
            *map(column, spec.inputs),
        ]
        self._shared = functools.lru_cache(_RECENT_PLANES)(lambda plane: plane)
        self._plane_bytes = 0  # As of the last checkpoint: counting them takes a pass.

    def write(self, slots: np.ndarray, entries: np.ndarray, items: Transition) -> None:
        for column, values in zip(self._columns, tf.nest.flatten(items), strict=True):
            if column.dtype != object:
                column[slots] = values
                continue
            for slot, planes in zip(slots, np.moveaxis(values, -1, 1), strict=True):
                column[slot] = np.array([self._shared(x.tobytes()) for x in planes], object)

    def read(self, slots: np.ndarray, entries: np.ndarray) -> Transition:
        fields = [column[slots] for column in self._columns]
        for index, (field, each) in enumerate(zip(fields, self._inputs, strict=True)):
            if field.dtype == object:
                planes = np.frombuffer(b"".join(field.flat), each.dtype)
                fields[index] = np.moveaxis(planes.reshape(*field.shape, *each.shape[:2]), -3, -1)
        transitions: Transition = tf.nest.pack_sequence_as(self._layout, fields)
        return transitions

    def num_bytes(self, size: int) -> int:
        return sum(column[:size].nbytes for column in self._columns) + self._plane_bytes

    def state(self, size: int) -> dict[str, Any]:
        """Returns arrays for a checkpoint, of the first `size` slots."""
        numbers: dict[bytes, int] = {}
        state = {}
        for index, column in enumerate(self._columns):
            values = column[:size]
            if column.dtype == object:
                found = [numbers.setdefault(plane, len(numbers)) for plane in values.flat]
                values = np.array(found, np.int64).reshape(values.shape)
            state[f"column{index}"] = values
        state["planes"] = np.frombuffer(b"".join(numbers), np.uint8)
        state["plane_ends"] = np.cumsum([len(plane) for plane in numbers], dtype=np.int64)
        self._plane_bytes = len(state["planes"])
        return state

    def load(self, state: dict[str, Any]) -> None:
        self._plane_bytes = len(state["planes"])
        planes = np.array(
            [x.tobytes() for x in np.split(state["planes"], state["plane_ends"])], object
        )
        for index, column in enumerate(self._columns):
            values = state[f"column{index}"]
            column[: len(values)] = planes[values] if column.dtype == object else values
