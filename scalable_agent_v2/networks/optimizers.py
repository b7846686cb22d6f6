"""RMSProp and Adam, on TensorFlow's fused kernels, and Muon.

Keras's optimizers take about ten ops a variable, refuse Sonnet's variables, and start RMSProp's
accumulator at zero where the original agent starts it at one.
"""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from scalable_agent_v2.backend import devices
from scalable_agent_v2.control_flow import when
from scalable_agent_v2.settings.parts import LearnerSettings

NOT_FINITE = "The gradient is not finite"
_STEPS = 5  # Of Newton and Schulz.


def make_optimizer(
    settings: LearnerSettings,
    variables: Mapping[str, tf.Variable],
    *,
    dtype: str = "float32",
    is_head: bool = False,
    resets_parts: bool = False,
) -> "Optimizer":
    """Muon is for the network's hidden layers, so under it a head gets Adam.

    `dtype` is what Muon may compute in. `resets_parts` is as for `Adam`.
    """
    adam: dict[str, Any] = {"epsilon": settings.epsilon, "resets_parts": resets_parts}
    if settings.optimizer == "rmsprop":
        constants = {"decay": settings.decay, "momentum": settings.momentum}
        return RMSProp(variables, epsilon=settings.epsilon, **constants)
    if settings.optimizer == "adam" or is_head:
        return Adam(variables, **adam)
    sizes = {"step": settings.muon_step, "weight_decay": settings.muon_weight_decay}
    only_hidden = settings.muon_matrices != "wide"
    return Muon(variables, only_hidden=only_hidden, dtype=dtype, **sizes, **adam)


def checked_and_clipped(
    gradients: Sequence[tf.Tensor], max_norm: float
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Also returns the norm before clipping. If that is not finite, it raises and returns nothing.

    XLA cannot raise: there the gradients become zeros, and the caller must `check_finite`.
    A `max_norm` of 0 is no limit.
    """
    gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
    parts = gradients
    if not devices.is_plain_cpu():  # XLA fuses the copies, and then needs only one sum.
        parts = [tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], axis=0)]
    norm = check_finite(tf.linalg.global_norm(parts))
    scale = max_norm / tf.maximum(norm, max_norm) if max_norm else 1.0
    scale = tf.where(tf.math.is_finite(norm), scale, 0.0)
    return [tf.math.multiply_no_nan(gradient, scale) for gradient in gradients], norm


def check_finite(norm: tf.Tensor) -> tf.Tensor:
    return tf.debugging.check_numerics(norm, NOT_FINITE)


class Optimizer:
    """`state` names each slot after its variable."""

    def __init__(self, variables: Mapping[str, tf.Variable]) -> None:
        self._names, self.variables = list(variables), list(variables.values())
        self.state: dict[str, tf.Variable] = {}
        self.reset_state: dict[str, tf.Variable] = {}  # What it keeps about resets of its parts.
        self._first_values: list[tuple[tf.Variable, tf.Variable, float]] = []

    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: Any) -> None:
        raise NotImplementedError

    def _rates(self, learning_rate: Any) -> list[tf.Tensor]:
        """`apply` takes one rate, or a list with one for each variable."""
        is_each = isinstance(learning_rate, list)
        return learning_rate if is_each else [learning_rate] * len(self.variables)

    def reset(self, variables: Sequence[tf.Variable], where: Any = None) -> None:
        """Gives these variables' slots their first values, everywhere or `where` it is true."""
        chosen = set(map(id, variables))
        for variable, slot, value in self._first_values:
            if id(variable) in chosen:
                slot.assign(tf.where(True if where is None else where, value, slot))

    def _slots(self, kind: str, value: float) -> list[tf.Variable]:
        slots = [tf.Variable(tf.fill(v.shape, value), trainable=False) for v in self.variables]
        for name, variable, slot in zip(self._names, self.variables, slots, strict=True):
            self.state[f"{kind}/{name}"] = slot
            self._first_values.append((variable, slot, value))
        return slots


class RMSProp(Optimizer):
    """rms ← decay·rms + (1 - decay)·g²;  step ← momentum·step + rate·g / √(rms + ε)."""

    def __init__(
        self, variables: Mapping[str, tf.Variable], *, decay: float, momentum: float, epsilon: float
    ) -> None:
        super().__init__(variables)
        self._constants = {"rho": decay, "momentum": momentum, "epsilon": epsilon}
        self._mean_squares, self._steps = self._slots("mean_square", 1.0), self._slots("step", 0.0)

    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: Any) -> None:
        rates = self._rates(learning_rate)
        slots = zip(self.variables, self._mean_squares, self._steps, gradients, rates, strict=True)
        for variable, mean_square, step, gradient, rate in slots:
            tf.raw_ops.ResourceApplyRMSProp(
                var=variable.handle,
                ms=mean_square.handle,
                mom=step.handle,
                lr=rate,
                grad=gradient,
                **self._constants,
            )


class Adam(Optimizer):
    """Kingma and Ba (2015), with their β₁ and β₂.

    An entry whose moments were reset needs the bias correction of its own age. With that of the
    shared count, its next steps would be up to six times too long. So with `resets_parts` it keeps
    the count at each entry's last reset.
    """

    BETA2 = 0.999

    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        *,
        epsilon: float,
        beta1: float = 0.9,
        resets_parts: bool = False,
    ) -> None:
        super().__init__(variables)
        self._epsilon, self._beta1 = epsilon, beta1
        self._means, self._mean_squares = self._slots("mean", 0.0), self._slots("mean_square", 0.0)
        self._count = self.state["count"] = tf.Variable(0, dtype=tf.int64, trainable=False)
        if resets_parts:
            self._reset_at = [tf.Variable(tf.zeros(x.shape), False) for x in self.variables]
            self._is_uneven = self.reset_state["is_uneven"] = tf.Variable(False, trainable=False)
            self.reset_state |= dict(zip(self._names, self._reset_at, strict=True))

    def reset(self, variables: Sequence[tf.Variable], where: Any = None) -> None:
        super().reset(variables, where)
        chosen = [id(each) in set(map(id, variables)) for each in self.variables]
        if is_whole := where is None and any(chosen) and all(chosen):
            self._count.assign(0)
        if self.reset_state and any(chosen):
            self._is_uneven.assign(not is_whole)
            count = tf.cast(self._count.read_value(), tf.float32)
            for slot in itertools.compress(self._reset_at, chosen):
                slot.assign(tf.where(True if where is None else where, count, slot))

    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: Any) -> None:
        # By its handle, as below, so that each replica of a strategy changes its own copy.
        tf.raw_ops.AssignAddVariableOp(resource=self._count.handle, value=tf.constant(1, tf.int64))
        count, rates = tf.cast(self._count.read_value(), tf.float32), self._rates(learning_rate)
        if not self.reset_state:
            self._apply_evenly(gradients, rates, count)
            return
        is_uneven = self._is_uneven.read_value()  # Then the next line only moves the moments.
        self._apply_evenly(gradients, [tf.where(is_uneven, 0.0, rate) for rate in rates], count)
        when(is_uneven, lambda: self._step_by_age(rates, count))

    def _apply_evenly(self, gradients: Sequence[tf.Tensor], rates: Any, count: tf.Tensor) -> None:
        constants = {"beta1": self._beta1, "beta2": self.BETA2, "epsilon": self._epsilon}
        constants |= {"beta1_power": self._beta1**count, "beta2_power": self.BETA2**count}
        slots = zip(self.variables, self._means, self._mean_squares, gradients, rates, strict=True)
        for variable, mean, mean_square, gradient, rate in slots:
            handles = {"var": variable.handle, "m": mean.handle, "v": mean_square.handle}
            tf.raw_ops.ResourceApplyAdam(lr=rate, grad=gradient, **handles, **constants)

    def _step_by_age(self, rates: Any, count: tf.Tensor) -> None:
        slots = self.variables, self._means, self._mean_squares, self._reset_at, rates
        for variable, mean, mean_square, reset_at, rate in zip(*slots, strict=True):
            age = tf.maximum(count - reset_at, 1.0)
            first, second = (1 - tf.exp(age * math.log(x)) for x in (self._beta1, self.BETA2))
            step = tf.sqrt(second) / first * mean / (tf.sqrt(mean_square) + self._epsilon)
            tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=rate, delta=step)


class Muon(Optimizer):
    """Muon (Jordan et al. 2024): a matrix moves equally far in all directions of its momentum.

    It is for hidden layers. Adam takes the heads, the word embedding, biases and narrow matrices.
    `step` and `weight_decay` are a step's root mean square and decay, over the learning rate.
    """

    MOMENTUM = 0.95
    NOT_HIDDEN = r"^(policy|baseline)_head/|/text_torsos/\d+/embedding/"
    NARROWEST = 16

    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        *,
        step: float,
        weight_decay: float,
        only_hidden: bool = True,
        dtype: str = "float32",
        **adam: Any,
    ) -> None:
        self._step, self._weight_decay, self._dtype = step, weight_decay, dtype
        self._is_wide = [
            v.shape.rank > 1
            and min(math.prod(v.shape[:-1]), v.shape[-1]) >= self.NARROWEST
            and not (only_hidden and re.search(self.NOT_HIDDEN, name))
            for name, v in variables.items()
        ]
        matrices, others = map(dict, self._split(list(variables.items())))
        super().__init__(matrices)
        self._momenta, self._adam = self._slots("momentum", 0.0), Adam(others, **adam)
        self.state |= self._adam.state
        self.reset_state = self._adam.reset_state

    def reset(self, variables: Sequence[tf.Variable], where: Any = None) -> None:
        super().reset(variables, where)
        self._adam.reset(variables, where)

    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: Any) -> None:
        wide, others = self._split(gradients)
        rates = learning_rate, learning_rate
        rates = self._split(learning_rate) if isinstance(learning_rate, list) else rates
        self._adam.apply(others, rates[1])
        slots = zip(self.variables, self._momenta, wide, self._rates(rates[0]), strict=True)
        for variable, stored, gradient, rate in slots:
            momentum = self.MOMENTUM * stored + gradient
            tf.raw_ops.AssignVariableOp(resource=stored.handle, value=momentum)
            ahead = tf.reshape(gradient + self.MOMENTUM * momentum, [-1, variable.shape[-1]])
            step = tf.reshape(orthogonalized(ahead, self._dtype), variable.shape)
            size = self._step * math.sqrt(max(ahead.shape))
            for factor, change in ((self._weight_decay, variable), (size, step)):
                tf.raw_ops.ResourceApplyGradientDescent(
                    var=variable.handle, alpha=rate * factor, delta=change
                )

    def _split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        pairs = list(zip(items, self._is_wide, strict=True))
        return [x for x, is_wide in pairs if is_wide], [x for x, is_wide in pairs if not is_wide]


def orthogonalized(matrix: tf.Tensor, dtype: str = "float32") -> tf.Tensor:
    """Keeps the singular vectors, and moves all but tiny singular values to between 0.6 and 1.3.

    These are Muon's five Newton-Schulz steps.
    """
    if matrix.shape[0] < matrix.shape[1]:
        return tf.transpose(orthogonalized(tf.transpose(matrix), dtype))
    matrix *= tf.math.rsqrt(tf.maximum(2 * tf.nn.l2_loss(matrix), 1e-24))
    if devices.is_plain_cpu() and matrix.shape[0] >= 2 * matrix.shape[1]:
        return matrix @ _all_steps_at_once(tf.matmul(matrix, matrix, transpose_a=True))
    matrix = tf.cast(matrix, dtype)
    for _ in range(_STEPS):
        matrix @= tf.cast(_one_step(tf.matmul(matrix, matrix, transpose_a=True)), dtype)
    return tf.cast(matrix, tf.float32)


def _one_step(gram: tf.Tensor) -> tf.Tensor:
    square = tf.cast(gram @ gram, tf.float32)
    return 3.4445 * tf.eye(gram.shape[0]) - 4.775 * tf.cast(gram, tf.float32) + 2.0315 * square


def _all_steps_at_once(gram: tf.Tensor) -> tf.Tensor:
    """Cheaper for a tall matrix, but it diverges where products are rounded, as on a GPU or TPU."""
    product = step = _one_step(gram)
    for _ in range(_STEPS - 1):
        gram = step @ gram @ step
        product @= (step := _one_step(gram))
    return product
