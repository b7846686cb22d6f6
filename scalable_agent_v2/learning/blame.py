"""Finds the method that made an update fail. A graph does not say whose op that was."""

import tensorflow as tf

from scalable_agent_v2.learning.learner import Learner
from scalable_agent_v2.methods.faults import fault
from scalable_agent_v2.networks import optimizers
from scalable_agent_v2.structs import Batch, Clock


def blame_method(learner: Learner, error: tf.errors.OpError, batch: Batch, clock: Clock) -> None:
    """Runs the hooks again eagerly, and raises a MethodError if one of them is at fault."""
    hooks, weights = learner.hooks, list(learner.trained.named.values())
    hooks.blame(error)
    is_of_an_op = isinstance(error, tf.errors.InvalidArgumentError | tf.errors.UnknownError)
    if not (hooks.methods and is_of_an_op):
        return

    def is_finite(term: tf.Tensor) -> bool:
        parts = tape.gradient(term, weights, unconnected_gradients="zero")
        return bool(tf.math.is_finite(tf.reduce_sum(term) + tf.linalg.global_norm(parts)))

    prepared = hooks.prepare(batch)
    with tf.GradientTape(persistent=True) as tape:
        terms, own_loss = learner.loss_terms(prepared)[1], learner.view.own_loss(prepared)
    if not is_finite(own_loss):
        return
    for name, (method, hook) in hooks.authors.items():
        if not is_finite(terms[name]):
            raise fault(method, hook, f"{name!r} or its gradient is NaN or infinite.") from None
    gradients, terms, statistics = learner.gradients(batch, clock)
    hooks.gradients(gradients[: len(weights)], statistics)
    if optimizers.NOT_FINITE not in error.message:
        hooks.after_update(statistics, clock, terms)
