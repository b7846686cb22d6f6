"""Lets a TensorFlow graph step the environments in worker processes."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import tensorflow as tf

from dynamic_batching.library import load_library
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.workers.handle import Worker
from scalable_agent_v2.environments.workers.team import Team
from scalable_agent_v2.structs import Episode, StepOutput

Host = TypeVar("Host", Worker, Team)


def step_signature(spec: SharedSpec, size: int | None) -> StepOutput:
    flag = tf.TensorSpec([size], tf.bool)
    observation = tuple(tf.TensorSpec([size, *each.shape], each.dtype) for each in spec.inputs)
    return StepOutput(tf.TensorSpec([size], tf.float32), flag, flag, flag, observation)


def blank_step(spec: SharedSpec, size: int) -> StepOutput:
    signature = step_signature(spec, size)
    step: StepOutput = tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), signature)
    return step


def with_rows(example: Any, size: int | None) -> Any:
    """Returns the signature of a nest of batches, for batches of another size."""
    return tf.nest.map_structure(lambda x: tf.TensorSpec([size, *x.shape[1:]], x.dtype), example)


@functools.cache
def load_ops() -> Any | None:
    source = Path(__file__).with_name("step.cc")
    return load_library(source, "the op that steps environments", "each step goes through Python")


class _Workers(Generic[Host]):
    """Workers are picked by index, so that one traced function serves them all.

    Errors do not cross the graph, which would mangle them: `collect` raises them afterwards.
    """

    def __init__(self, workers: Sequence[Host], signature: StepOutput) -> None:
        self.workers: Sequence[Host] = workers
        self.signature = signature
        self._errors: dict[int, BaseException] = {}

    def _attempt(self, index: int, work: Callable[[Host], Any]) -> Any:
        """Returns None if this worker has failed, now or earlier."""
        if index not in self._errors:
            try:
                return work(self.workers[index])
            except BaseException as error:
                self._errors[index] = error
                self.workers[index].refuse_steps()
        return None

    def _raise_any_error(self, index: int) -> None:
        if index in self._errors:
            raise self._errors.pop(index)


class TrainingEnvironments(_Workers[Team]):
    def current(self, index: int) -> StepOutput:
        return _as_step(self.workers[index].copied_fields())

    def step(
        self, index: tf.Tensor, channels: tf.Tensor, before: StepOutput, action: tf.Tensor
    ) -> StepOutput:
        """Call it inside `tf.function`, with that team's `channels`."""
        specs = tf.nest.flatten(self.signature)
        if (ops := load_ops()) is None:
            return _as_step(_in_python(self._step, [index, action], specs))
        fields, is_done = ops.step_workers(channels, action, tf.nest.flatten(before))
        is_done.set_shape([])

        def finish(*_: Any) -> Any:
            return True, _in_python(self._finish, [index], specs)

        # It runs once or not at all. A `tf.cond` would change threads twice in each step.
        start = is_done, _shaped(fields, specs)
        return _as_step(tf.while_loop(lambda is_done, _: ~is_done, finish, start)[1])

    def collect(self, index: int) -> list[Episode]:
        """Returns the episodes that have ended since the last call."""
        self._raise_any_error(index)
        return self.workers[index].take_episodes()

    def _step(self, index: np.ndarray, action: np.ndarray) -> list[np.ndarray]:
        self._attempt(int(index), lambda team: team.step_quietly(action))
        return self.workers[int(index)].copied_fields()

    def _finish(self, index: np.ndarray) -> list[np.ndarray]:
        self._attempt(int(index), Team.finish_step)
        return self.workers[int(index)].copied_fields()


class FinishingEnvironments(_Workers[Worker]):
    """For evaluation: an environment that has finished its episodes is dropped from the batch.

    The others are repeated up to a power of two, since oneDNN compiles anew for each number of
    rows. There are at least two rows, since it can take thirty times as long for one image.
    """

    def __init__(self, workers: Sequence[Worker], spec: SharedSpec) -> None:
        super().__init__(workers, step_signature(spec, None))
        # A vector environment goes on with its finished copies, whose old actions may be illegal.
        self._needs_all = spec.has_mask
        self._rows = [np.zeros(0, np.intp) for _ in workers]
        self._episodes: list[list[Episode]] = [[] for _ in workers]

    def collect(self, index: int) -> list[Episode]:
        """Returns the episodes that have ended since the last call."""
        episodes, self._episodes[index] = self._episodes[index], []
        self._raise_any_error(index)
        return episodes

    def first(self, index: int) -> StepOutput:
        self._rows[index] = rows = np.arange(len(self.workers[index].tasks))
        return _as_step([array[_padded(rows)] for array in self.workers[index].fields])

    def step_on(self, index: tf.Tensor, action: tf.Tensor) -> tuple[StepOutput, tf.Tensor]:
        """Also returns each row's place in the step before. At the end there are no rows."""
        specs = [*tf.nest.flatten(self.signature), tf.TensorSpec([None], tf.int64)]
        *fields, places = _in_python(self._step_on, [index, action], specs)
        return _as_step(fields), places

    def _step_on(self, number: np.ndarray, action: np.ndarray) -> list[np.ndarray]:
        rows = self._rows[index := int(number)]
        ended = self._attempt(index, lambda worker: worker.step(action[: len(rows)], rows))
        self._episodes[index] += ended or ()
        is_playing = (self.workers[index].episodes_left[rows] > 0) & (index not in self._errors)
        places = np.flatnonzero(is_playing | (self._needs_all and is_playing.any()))
        self._rows[index], places = rows[places], _padded(places)
        return [*(array[rows[places]] for array in self.workers[index].fields), places]


def _padded(rows: np.ndarray) -> np.ndarray:
    size = max(1 << (len(rows) - 1).bit_length(), 2) if len(rows) else 0
    return rows.take(np.arange(size), mode="wrap")


def _as_step(fields: Sequence[Any]) -> StepOutput:
    reward, terminated, is_first, is_last, *observation = fields
    return StepOutput(reward, terminated, is_first, is_last, tuple(observation))


def _in_python(function: Callable[..., Any], inputs: Any, specs: Sequence[Any]) -> list[tf.Tensor]:
    return _shaped(tf.numpy_function(function, inputs, [x.dtype for x in specs]), specs)


def _shaped(tensors: list[tf.Tensor], specs: Sequence[Any]) -> list[tf.Tensor]:
    for tensor, spec in zip(tensors, specs, strict=True):
        tensor.set_shape(spec.shape)
    return tensors
