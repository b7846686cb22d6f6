"""Lets a TensorFlow graph step the environments in worker processes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.workers.handle import Worker
from scalable_agent_v2.structs import ActorOutput, Episode, StepOutput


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


class GraphEnvironments:
    """Workers are picked by index, so that one traced function serves them all.

    Errors do not cross the graph, which would mangle them: `collect` raises them afterwards.
    """

    def __init__(self, workers: Sequence[Worker], signature: StepOutput) -> None:
        self.workers, self.signature = workers, signature
        self._episodes: list[list[Episode]] = [[] for _ in workers]
        self._errors: dict[int, BaseException] = {}

    def current(self, index: int) -> StepOutput:
        return _as_step([array.copy() for array in self._shown(index)])

    def step(self, index: tf.Tensor, action: tf.Tensor) -> StepOutput:
        """Call it inside `tf.function`."""
        return _as_step(_in_python(self._step, [index, action], tf.nest.flatten(self.signature)))

    def unroll(
        self, index: Any, act: Callable[..., Any], start: tuple[StepOutput, Any, Any], length: int
    ) -> tuple[ActorOutput, Any]:
        """Plays inside the graph, with `act(step, state, time)`. Also returns the last state.

        `start` is the first step, any example of an `AgentOutput`, and the first state.
        """

        def advance(before: Any, time: tf.Tensor) -> Any:
            output, state = act(before[0], before[2], time)
            return self.step(index, output.action), output, state

        later, outputs, states = tf.scan(advance, tf.range(length), start, parallel_iterations=1)
        first, _, state = start
        steps = tf.nest.map_structure(lambda x, rest: tf.concat([x[None], rest], 0), first, later)
        return ActorOutput(state, steps, outputs), tuple(each[-1] for each in states)

    def collect(self, index: int) -> list[Episode]:
        """Returns the episodes that have ended since the last call."""
        episodes, self._episodes[index] = self._episodes[index], []
        if index in self._errors:
            raise self._errors.pop(index)
        return episodes

    def _step(self, index: np.ndarray, action: np.ndarray) -> list[np.ndarray]:
        self._advance(int(index), action)
        return [array.copy() for array in self._shown(int(index))]

    def _advance(self, index: int, action: np.ndarray, rows: Any = slice(None)) -> None:
        if index not in self._errors:
            try:
                self._episodes[index] += self.workers[index].step(action, rows)
            except BaseException as error:
                self._errors[index] = error

    def _shown(self, index: int) -> list[np.ndarray]:
        *flat, observation = self.workers[index].output
        return [*flat, *observation]


class FinishingEnvironments(GraphEnvironments):
    """For evaluation: an environment that has finished its episodes is dropped from the batch.

    The others are repeated up to a power of two, since oneDNN compiles anew for each number of
    rows. There are at least two rows, since it can take thirty times as long for one image.
    """

    def __init__(self, workers: Sequence[Worker], spec: SharedSpec) -> None:
        super().__init__(workers, step_signature(spec, None))
        # A vector environment goes on with its finished copies, whose old actions may be illegal.
        self._needs_all = spec.has_mask
        self._rows = [np.zeros(0, np.intp) for _ in workers]

    def first(self, index: int) -> StepOutput:
        self._rows[index] = rows = np.arange(len(self.workers[index].tasks))
        return _as_step([array[_padded(rows)] for array in self._shown(index)])

    def step_on(self, index: tf.Tensor, action: tf.Tensor) -> tuple[StepOutput, tf.Tensor]:
        """Also returns each row's place in the step before. At the end there are no rows."""
        specs = [*tf.nest.flatten(self.signature), tf.TensorSpec([None], tf.int64)]
        *fields, places = _in_python(self._step_on, [index, action], specs)
        return _as_step(fields), places

    def _step_on(self, number: np.ndarray, action: np.ndarray) -> list[np.ndarray]:
        rows = self._rows[index := int(number)]
        self._advance(index, action[: len(rows)], rows)
        is_playing = (self.workers[index].episodes_left[rows] > 0) & (index not in self._errors)
        places = np.flatnonzero(is_playing | (self._needs_all and is_playing.any()))
        self._rows[index], places = rows[places], _padded(places)
        return [*(array[rows[places]] for array in self._shown(index)), places]


def _padded(rows: np.ndarray) -> np.ndarray:
    size = max(1 << (len(rows) - 1).bit_length(), 2) if len(rows) else 0
    return rows.take(np.arange(size), mode="wrap")


def _as_step(fields: Sequence[Any]) -> StepOutput:
    reward, terminated, is_first, is_last, *observation = fields
    return StepOutput(reward, terminated, is_first, is_last, tuple(observation))


def _in_python(function: Callable[..., Any], inputs: Any, specs: Sequence[Any]) -> list[tf.Tensor]:
    tensors: list[tf.Tensor] = tf.numpy_function(function, inputs, [x.dtype for x in specs])
    for tensor, spec in zip(tensors, specs, strict=True):
        tensor.set_shape(spec.shape)
    return tensors
