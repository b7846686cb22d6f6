"""A branch for traced code that changes variables now and then."""

from __future__ import annotations

from collections.abc import Callable

from scalable_agent_v2.lazy import tf


def when(condition: tf.Tensor, action: Callable[[], object]) -> None:
    """Runs `action` if the scalar `condition` is true.

    Around a `tf.cond`, XLA copies each variable that a branch may change, in every update. A loop
    changes them in place, so there this is a loop that runs once or not at all.
    """
    from tensorflow import __internal__  # The lazy module has no such names.

    def act(*_: tf.Tensor) -> list[tf.Tensor]:
        action()
        return [tf.constant(False)]

    if __internal__.get_enclosing_xla_context():
        tf.while_loop(lambda is_due: is_due, act, [condition])
    else:
        tf.cond(condition, act, lambda: [tf.constant(False)])
