"""Makes many updates in one loop of the graph, which XLA can compile as a whole."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from scalable_agent_v2.learning.learner import Learner
from scalable_agent_v2.structs import Batch, Clock


def repeat_updates(
    learner: Learner,
    inputs: Callable[[tf.Tensor], tuple[Batch, Clock]],
    rate: tf.Tensor,
    most: int,
    count: tf.Tensor,
) -> Any:
    """Makes `count` updates, each with the `inputs` of its index. Returns what `step` does.

    A scalar is that of the last update, or the first that was not finite. Any other result comes
    for each update, in an array with room for `most`.
    """
    if most == 1 and learner.objective.policy_period == 1:
        batch, clock = inputs(tf.constant(0))
        results = learner.replicas.run(learner.step, batch, rate, clock)
        return tf.nest.map_structure(lambda x: x[None] if x.shape.rank else x, results)

    @tf.function(autograph=False)
    def step(index: tf.Tensor, trains_policy: bool) -> Any:
        batch, clock = inputs(index)
        step_as = functools.partial(learner.step_as, trains_policy=trains_policy)
        return learner.replicas.run(step_as, batch, rate, clock)

    def advance(trains_policy: bool, index: tf.Tensor, before: Any) -> Any:
        def merged(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
            if new.shape.rank:
                return tf.tensor_scatter_nd_update(old, [[index]], [new])
            return tf.where(tf.math.is_finite(old), new, old)

        return index + 1, tf.nest.map_structure(merged, before, step(index, trains_policy))

    def repeat(body: Any, state: Any, goes_on: Callable[[], Any] = lambda: True) -> Any:
        return tf.while_loop(
            lambda i, _: (i < count) & goes_on(), body, state, parallel_iterations=1
        )

    def up_to_the_policys_update(*state: Any) -> Any:
        """Two loops, since around a `tf.cond` XLA would copy every weight."""
        state = repeat(functools.partial(advance, False), state, lambda: ~learner.policy_is_due())
        return repeat(functools.partial(advance, True), state, learner.policy_is_due)

    example = step.get_concrete_function(tf.constant(0), True).structured_outputs
    zeros = tf.nest.map_structure(
        lambda x: tf.zeros([most, *x.shape] if x.shape.rank else []), example
    )
    is_delayed = learner.objective.policy_period > 1
    return repeat(
        up_to_the_policys_update if is_delayed else functools.partial(advance, True), (0, zeros)
    )[1]
