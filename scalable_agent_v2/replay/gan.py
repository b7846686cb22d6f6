"""A GAN (Goodfellow et al. 2014) over whole transitions, as in Ludjen (2021)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.networks import layers, optimizers, torsos

STEPS_IN_A_FIT, SAMPLE_SIZE = 64, 64
_NOISE_WIDTH, _HIDDEN_SIZE, _LEARNING_RATE = 16, 64, 1e-3


class Gan:
    """Its data is scaled to ±1 by the bounds seen so far. It keeps nothing else of the past."""

    def __init__(self, width: int, *, sees_whole: bool) -> None:
        self._sees_whole = sees_whole
        self._generator, self._judge = _mlp(_NOISE_WIDTH, width), _mlp(width, 1)
        self._sides = [layers.variables_of(model) for model in (self._generator, self._judge)]
        self._optimizers = [
            optimizers.Adam({f"{i}": v for i, v in enumerate(side)}, epsilon=1e-7, beta1=0.5)
            for side in self._sides
        ]
        self._variables = [v for side in self._sides for v in side]
        self._variables += [v for optimizer in self._optimizers for v in optimizer.state.values()]
        self._bounds = np.array([[np.inf], [-np.inf]], np.float32).repeat(width, axis=1)
        seed = tf.TensorSpec([2], tf.int32)
        self._train = trace(self._train_steps, tf.TensorSpec([None, width]), seed)
        self._generate = trace(self._generator, tf.TensorSpec([None, _NOISE_WIDTH]))

    def fit(self, rows: np.ndarray, random: np.random.Generator) -> None:
        low, high = (
            np.minimum(self._bounds[0], rows.min(0)),
            np.maximum(self._bounds[1], rows.max(0)),
        )
        self._bounds = np.stack([low, high])
        scaled = 2 * (rows - low) / np.where(high > low, high - low, 1) - 1
        self._train(scaled, random.integers(2**30, size=2, dtype=np.int32))

    def generate(self, count: int, random: np.random.Generator) -> np.ndarray:
        scaled = self._generate(random.standard_normal((count, _NOISE_WIDTH), np.float32)).numpy()
        low, high = self._bounds
        rows: np.ndarray = low + (scaled.clip(-1, 1) + 1) / 2 * (high - low)
        return rows

    def state(self) -> dict[str, Any]:
        return {"bounds": self._bounds} | {
            f"gan{i}": v.numpy() for i, v in enumerate(self._variables)
        }

    def load(self, state: dict[str, Any]) -> None:
        self._bounds = state["bounds"]
        for index, variable in enumerate(self._variables):
            variable.assign(state[f"gan{index}"])

    def _train_steps(self, rows: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        def step(index: tf.Tensor) -> list[tf.Tensor]:
            real, count = rows, tf.shape(rows)[0]
            if not self._sees_whole:
                chosen = tf.random.stateless_uniform(
                    [SAMPLE_SIZE], seed + [1, index], 0, count, tf.int32
                )
                real, count = tf.gather(rows, chosen), SAMPLE_SIZE
            noise = tf.random.stateless_normal([count, _NOISE_WIDTH], seed + [0, index])
            with tf.GradientTape(persistent=True) as tape:
                of_fake, of_real = self._judge(self._generator(noise)), self._judge(real)
                generator_loss = tf.reduce_mean(tf.nn.softplus(-of_fake))
                judge_loss = tf.reduce_mean(tf.nn.softplus(of_fake) + tf.nn.softplus(-of_real))
            gradients = list(map(tape.gradient, (generator_loss, judge_loss), self._sides))
            for optimizer, own in zip(self._optimizers, gradients, strict=True):
                optimizer.apply(optimizers.checked_and_clipped(own, 0)[0], _LEARNING_RATE)
            return [index + 1]

        return tf.while_loop(lambda i: i < STEPS_IN_A_FIT, step, [0], parallel_iterations=1)


def _mlp(inputs: int, outputs: int) -> keras.Model:
    hidden = [torsos.dense(_HIDDEN_SIZE, "leaky_relu") for _ in range(2)]
    return keras.Sequential([keras.Input((inputs,)), *hidden, torsos.dense(outputs)])
