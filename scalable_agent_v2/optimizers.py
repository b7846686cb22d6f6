"""RMSProp and Adam, on TensorFlow's fused kernels.

Keras's optimizers take about ten ops a variable, refuse Sonnet's variables, and start RMSProp's
accumulator at zero where the original agent starts it at one.
"""

from collections.abc import Sequence

import tensorflow as tf

from scalable_agent_v2.config import Config

NOT_FINITE = "The gradient is not finite"


def make_optimizer(config: Config, variables: Sequence[tf.Variable]) -> "RMSProp | Adam":
    if config.optimizer == "adam":
        return Adam(variables, epsilon=config.epsilon)
    return RMSProp(variables, decay=config.decay, momentum=config.momentum, epsilon=config.epsilon)


def learning_rate_at(config: Config, frame: int) -> float:
    if config.learning_rate_schedule == "constant":
        return config.learning_rate
    return config.learning_rate * max(0.0, 1 - frame / config.total_environment_frames)


def checked_and_clipped(
    gradients: Sequence[tf.Tensor], max_norm: float
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Also returns the norm before clipping. If that is not finite, it raises and returns nothing.

    XLA cannot raise: there the gradients become zeros, and the caller must `check_finite`.
    A `max_norm` of 0 is no limit.
    """
    gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
    norm = check_finite(tf.linalg.global_norm(gradients))
    scale = max_norm / tf.maximum(norm, max_norm) if max_norm else 1.0
    scale = tf.where(tf.math.is_finite(norm), scale, 0.0)
    return [tf.math.multiply_no_nan(gradient, scale) for gradient in gradients], norm


def check_finite(norm: tf.Tensor) -> tf.Tensor:
    return tf.debugging.check_numerics(norm, NOT_FINITE)


def _slots(variables: Sequence[tf.Variable], value: float) -> list[tf.Variable]:
    return [tf.Variable(tf.fill(v.shape, value), trainable=False) for v in variables]


class RMSProp:
    """rms ← decay·rms + (1 - decay)·g²;  step ← momentum·step + rate·g / √(rms + ε)."""

    def __init__(
        self, variables: Sequence[tf.Variable], *, decay: float, momentum: float, epsilon: float
    ) -> None:
        self._variables = variables
        self._constants = {"rho": decay, "momentum": momentum, "epsilon": epsilon}
        self._mean_squares, self._steps = _slots(variables, 1.0), _slots(variables, 0.0)
        self.state = [*self._mean_squares, *self._steps]

    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> None:
        slots = zip(self._variables, self._mean_squares, self._steps, gradients, strict=True)
        for variable, mean_square, step, gradient in slots:
            tf.raw_ops.ResourceApplyRMSProp(
                var=variable.handle,
                ms=mean_square.handle,
                mom=step.handle,
                lr=learning_rate,
                grad=gradient,
                **self._constants,
            )


class Adam:
    """Kingma and Ba (2015), with their β₁ and β₂."""

    BETA2 = 0.999

    def __init__(
        self, variables: Sequence[tf.Variable], *, epsilon: float, beta1: float = 0.9
    ) -> None:
        self._variables, self._epsilon, self._beta1 = variables, epsilon, beta1
        self._means, self._mean_squares = _slots(variables, 0.0), _slots(variables, 0.0)
        self._count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.state = [*self._means, *self._mean_squares, self._count]

    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> None:
        # By its handle, as below, so that each replica of a strategy changes its own copy.
        tf.raw_ops.AssignAddVariableOp(resource=self._count.handle, value=tf.constant(1, tf.int64))
        count = tf.cast(self._count.read_value(), tf.float32)
        powers = {"beta1_power": self._beta1**count, "beta2_power": self.BETA2**count}
        slots = zip(self._variables, self._means, self._mean_squares, gradients, strict=True)
        for variable, mean, mean_square, gradient in slots:
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=mean.handle,
                v=mean_square.handle,
                lr=learning_rate,
                beta1=self._beta1,
                beta2=self.BETA2,
                epsilon=self._epsilon,
                grad=gradient,
                **powers,
            )
