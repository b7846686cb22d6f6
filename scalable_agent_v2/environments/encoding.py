"""Translates between one task's own observations and actions, and the shared spec."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from scalable_agent_v2.environments.spaces import Actions, Input, Leaf, SharedSpec

WORD_BUCKETS = 1000
HASH_BASE, HASH_MODULUS = 257, 2**31 - 1
NEVER, ALWAYS = -2, -1  # Places in a task's mask, once a 0 and a 1 have been appended to it.


def empty_inputs(spec: SharedSpec, batch_size: int) -> tuple[np.ndarray, ...]:
    return tuple(np.zeros((batch_size, *each.shape), each.dtype) for each in spec.inputs)


def encode_observations(
    spec: SharedSpec,
    task: str,
    observations: Sequence[Any],
    into: Sequence[np.ndarray],
    masks: Sequence[Any] = (),
    is_last: Sequence[bool] = (),
) -> None:
    """Writes a batch of observations into arrays whose padding is already zero.

    `masks` are those of `info`. An episode's last observation needs none.
    """
    own = spec.tasks[task]
    if spec.task_place is not None:
        into[spec.task_place][:] = own.number
    if spec.has_mask:
        if own.mask == "observation":
            masks = [each["action_mask"] for each in observations]
        columns = mask_columns(own.actions, spec.actions, spec.wraps_actions)
        into[-1][:] = columns != NEVER
        for row, mask in enumerate(masks if own.mask else ()):
            if not (len(is_last) and is_last[row]):
                into[-1][row] = np.append(_checked_mask(mask, own.actions), [0, 1])[columns]
    for leaf, shared, out in zip(own.leaves, spec.observed, into, strict=False):
        values = observations
        if leaf.path:
            values = [functools.reduce(operator.getitem, leaf.path, each) for each in values]
        if shared.kind == "text":
            out[:] = [hash_words(each, shared.shape[0]) for each in values]
            continue
        array = np.asarray(values)
        if array.shape[1:] != leaf.raw_shape:
            raise ValueError(
                f"An observation has shape {array.shape[1:]}, but its space says {leaf.raw_shape}."
            )
        if array.dtype != leaf.raw_dtype and leaf.input.dtype != "float32":
            _refuse_lossy(array, leaf)
        array = arrange(array, leaf, shared)
        if shared.kind == "categorical":
            array = array.astype(np.int64) - leaf.start
            if array.min() < 0 or array.max() >= leaf.input.classes:
                raise ValueError("A discrete observation lies outside its space.")
        elif shared.scale != leaf.input.scale:
            array = array / leaf.input.scale
        if leaf.factors:
            array = array * leaf.factors + leaf.shifts
        _copy_padded(array, out)
        if array.dtype.kind == "f" and not np.isfinite(out if out.itemsize > 1 else array).all():
            raise ValueError("An observation holds NaN or infinity.")


def _copy_padded(array: np.ndarray, out: np.ndarray) -> None:
    """NumPy is slow along a short last axis, so an image goes by whole pixels or by planes."""
    width = array.shape[-1]
    array = array.view(np.uint8) if array.dtype == bool else array
    if array.ndim < 4 or array.dtype != out.dtype or array.strides == out.strides:
        out[..., :width] = array
    elif array.flags.c_contiguous:
        pixel = f"V{width * array.itemsize}"
        out[..., :width].view(pixel)[:] = array.view(pixel)
    else:
        for channel in range(width):
            out[..., channel] = array[..., channel]


@functools.cache
def mask_columns(own: Actions, shared: Actions, wraps: bool) -> np.ndarray:
    """Returns for each of the network's logits its place in a task's own mask.

    Of a part of the action that the task lacks altogether, the first choice is legal.
    """
    starts, columns = np.cumsum([0, *own.counts]), []
    for part, count in enumerate(shared.counts):
        places = range(starts[part], starts[part + 1]) if part < own.size else [ALWAYS]
        columns.append(np.resize(places, count) if wraps else [*places, *[NEVER] * count][:count])
    return np.concatenate(columns)


def _checked_mask(mask: Any, actions: Actions) -> np.ndarray:
    if mask is None:
        raise ValueError("info has no action_mask, though it had one at the first reset.")
    is_in_parts = isinstance(mask, tuple | list) and len(mask) == actions.size
    flat = np.concatenate([np.ravel(x) for x in mask]) if is_in_parts else np.ravel(mask)
    if len(flat) != sum(actions.counts) or not ((flat == 0) | (flat == 1)).all():
        raise ValueError(
            f"action_mask must hold 1 (legal) or 0 for each of {sum(actions.counts)} actions, "
            f"and is {mask!r:.80}."
        )
    if not np.maximum.reduceat(flat, np.cumsum([0, *actions.counts[:-1]])).all():
        raise ValueError("action_mask leaves no legal action, and the episode has not ended.")
    legal: np.ndarray = flat == 1
    return legal


def _refuse_lossy(array: np.ndarray, leaf: Leaf) -> None:
    """The space promises whole numbers, into which the observation is about to be cast."""
    with np.errstate(invalid="ignore"):
        is_lost = array.astype(leaf.raw_dtype) != array
    if leaf.input.scale == 255 and array.max() > 1:  # Pixels lose nothing with their fractions.
        is_lost = ~((array >= 0) & (array < 256))
    if is_lost.any():
        raise ValueError(
            f"The observation space has the type {leaf.raw_dtype}, which cannot hold the value "
            f"{array[is_lost].flat[0]:g} of a {array.dtype} observation. Change one of the two."
        )


def arrange(array: np.ndarray, leaf: Leaf, shared: Input) -> np.ndarray:
    """Flattens a batch, or puts its channels last and resizes it by nearest neighbour."""
    array = array.transpose(0, *(axis + 1 for axis in leaf.axes)) if leaf.axes else array
    array = array.reshape(len(array), *leaf.input.shape)
    for axis in (1, 2) if leaf.axes else ():
        old, new = array.shape[axis], shared.shape[axis - 1]
        if old != new:
            array = array.take(nearest_pixels(old, new), axis)
    return array


def nearest_pixels(old_size: int, new_size: int) -> np.ndarray:
    return (2 * np.arange(new_size) + 1) * old_size // (2 * new_size)


@functools.lru_cache(maxsize=4096)
def hash_words(sentence: str, length: int) -> tuple[int, ...]:
    """Returns a number from 1 to WORD_BUCKETS for each word, then zeros up to `length`."""
    words = sentence.encode().split()
    if len(words) > length:
        raise ValueError(f"A text observation has {len(words)} words; the limit is {length}.")
    # A polynomial hash, since an exported policy must repeat it with TensorFlow's ops alone.
    hashes = [
        functools.reduce(lambda total, byte: (total * HASH_BASE + byte) % HASH_MODULUS, word, 0)
        for word in words
    ]
    return tuple(value % WORD_BUCKETS + 1 for value in hashes) + (0,) * (length - len(words))


class ActionDecoder:
    """Turns a batch of the network's actions into a task's own.

    A discrete action that the task lacks, if no mask prevents it, wraps around. A continuous
    action of ±1 is at its bounds, where it has both.
    """

    def __init__(self, actions: Actions) -> None:
        self.actions = actions
        self.low = np.array([-np.inf if x is None else x for x in actions.low])
        self.high = np.array([np.inf if x is None else x for x in actions.high])
        if actions.kind == "continuous":
            bounded = np.isfinite(self.low) & np.isfinite(self.high)
            low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
            self.middle, self.radius = (high + low) / 2, (high - low) / 2

    def __call__(self, chosen: np.ndarray) -> Sequence[Any]:
        actions = self.actions
        if actions.kind == "discrete":
            return (chosen % actions.counts[0] + actions.low[0]).tolist()
        chosen = chosen[:, : actions.size]
        if actions.kind == "multi_discrete":
            own = chosen % actions.counts + self.low
        else:
            own = np.minimum(np.maximum(self.middle + self.radius * chosen, self.low), self.high)
        own = own if np.dtype(actions.dtype).kind == "f" else np.rint(own)
        own = own.astype(actions.dtype).reshape(len(own), *actions.shape)
        return [own[index, ...] for index in range(len(own))]
