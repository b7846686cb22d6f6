"""Lets a TensorFlow graph step a worker's environments."""

from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.worker import Worker
from scalable_agent_v2.structs import Episode, StepOutput


def step_signature(spec: SharedSpec, size: int | None) -> StepOutput:
    flag = tf.TensorSpec([size], tf.bool)
    observation = tuple(tf.TensorSpec([size, *each.shape], each.dtype) for each in spec.inputs)
    return StepOutput(tf.TensorSpec([size], tf.float32), flag, flag, flag, observation)


class GraphEnvironments:
    """Errors do not cross the graph, which would mangle them: `collect` raises them afterwards."""

    def __init__(self, worker: Worker, signature: StepOutput) -> None:
        self.worker = worker
        self.signature = signature
        self.episodes: list[Episode] = []
        self.error: BaseException | None = None

    def current(self) -> StepOutput:
        return tf.nest.map_structure(lambda x: tf.constant(x.copy()), self.worker.output)

    def step(self, action: tf.Tensor) -> StepOutput:
        """Call it inside `tf.function`."""
        specs = tf.nest.flatten(self.signature)
        tensors = tf.numpy_function(self._step, [action], [spec.dtype for spec in specs])
        for tensor, spec in zip(tensors, specs, strict=True):
            tensor.set_shape(spec.shape)
        return tf.nest.pack_sequence_as(self.signature, tensors)

    def collect(self) -> list[Episode]:
        """Returns the episodes that have ended since the last call."""
        if self.error is not None:
            raise self.error
        episodes, self.episodes = self.episodes, []
        return episodes

    def _step(self, action: np.ndarray) -> list[Any]:
        if self.error is None:
            try:
                self.episodes += self.worker.step(action)
            except BaseException as error:
                self.error = error
        *flat, observation = self.worker.output
        return [array.copy() for array in (*flat, *observation)]
