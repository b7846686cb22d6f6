"""A program: makes two updates with each method under the strategy named, and saves the state."""

import functools
import sys

import numpy as np

from scalable_agent_v2 import Config
from scalable_agent_v2.backend import startup
from scalable_agent_v2.methods.loading import BUILT_IN
from scalable_agent_v2.resolve.plans import resolve

OWN = "examples.own_method:PullToStart,examples.own_method:ResetHeads(period=2)"
TOGETHER = f"anchor,ewc,tests.methods.samples:EveryHook,{OWN}"
PLASTIC = "redo(period=1,threshold=0.5),shrink_and_perturb(share=0.3),l2_init,reset(layers=heads)"
PLASTIC += ",continual_backprop(maturity=0,replacement_rate=0.2),weight_clipping(kappa=1)"
RATED = "examples.prioritized_unrolls:Prioritize"
METHODS = ("none", *BUILT_IN, PLASTIC, TOGETHER, RATED)


@functools.cache
def updated(strategy, method):
    """Returns every variable of the learner. The second update follows a boundary."""
    import keras
    import tensorflow as tf

    from scalable_agent_v2.cluster.hosts import Hosts
    from scalable_agent_v2.training.trainer import make_trainer
    from tests import pinned
    from tests.helpers import PAIR

    settings = {"max_gradient_norm": 0.1, "batch_size": pinned.ROWS, "optimizer": "rmsprop"}
    settings |= {"unroll_length": pinned.LENGTH, "strategy": strategy, "hidden_size": 8}
    if method == TOGETHER:
        settings |= {"core": "lstm", "relative_losses": True, "torso": "tests.torsos:Regularized"}
        settings |= {"hidden_size": None, "policy_average": 0.5}
    if method.startswith("anchor"):  # It adds its replayed rows, and the pinned batch has both.
        method = method.replace("anchor", "anchor(replay_ratio=0.5)")
        settings["batch_size"] = pinned.ROWS // 2
    plan = resolve(Config(tasks=PAIR, method=method, **settings))
    hosts = Hosts(plan.cluster)
    keras.utils.set_random_seed(1)
    policy = plan.make_policy()
    pinned.assign_noise(policy.live_variables, 1)
    agent = make_trainer(plan, policy, None)
    pinned.fix_state(learner := agent.learner)
    batch = pinned.fixed_batch(learner, plan.replay_ratio)._replace(draw_odds=tf.ones(pinned.ROWS))
    for update in range(2):
        clock = agent.next_clock(update, 0, 10**9)
        rows = slice(hosts.number, None, hosts.count)
        own = batch.select(rows)._replace(past=batch.past and batch.past.select(rows))
        metrics = agent._learn(own, 3.0, clock)
    assert metrics["gradient_norm"] > 0.1
    if (by_device := metrics.pop("row_priorities", None)) is not None:
        assert by_device.numpy().all()
        metrics["row_priorities"] = tf.reshape(by_device, [-1])  # Rows are dealt out in turn.
    groups = [policy.named_variables, *agent.state.values()]
    values = [x for group in (metrics, *groups) for _, x in sorted(group.items())]
    return np.concatenate([np.ravel(value.numpy()) for value in values])


def split_the_cpu():
    from tensorflow import config

    two = [config.LogicalDeviceConfiguration()] * 2
    config.set_logical_device_configuration(config.list_physical_devices("CPU")[0], two)


if __name__ == "__main__":
    strategy, file, *methods = sys.argv[1:]
    startup.start_tensorflow()
    if strategy == "mirrored":
        split_the_cpu()
    np.savez(file, *(updated(strategy, method) for method in methods))
