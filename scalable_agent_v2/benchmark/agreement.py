"""Makes a few real updates, so that one device's can be held against another's."""

import contextlib
import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from scalable_agent_v2 import agents
from scalable_agent_v2.acting.player import Player
from scalable_agent_v2.agents.impala.actor import ActingNetwork
from scalable_agent_v2.agents.learner import Learner
from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.cluster.layout import this_host
from scalable_agent_v2.cluster.strategies import strategy_of
from scalable_agent_v2.replay.ratio import num_replayed
from scalable_agent_v2.resolve.plans import Plan
from scalable_agent_v2.structs import Batch
from scalable_agent_v2.target_updates import update_target_variables

UPDATES = 3
# Relative errors, with room for bfloat16. Adam and Muon blow up a gradient's smallest parts, so the
# weights' change has the widest limit.
LIMITS = {"inference": 0.05, "gradient's norm": 0.05, "weights' change": 0.4, "step's length": 0.1}
_SECONDS_TIMED = 1.0


class Trial:
    """With `like`, it starts from that trial's weights and learns from its data."""

    _start: list[tf.Tensor]

    def __init__(self, plan: Plan, like: "Trial | None" = None) -> None:
        self._plan = plan
        with tf.device(devices.for_acting()):
            self._measure(like)

    def differences(self, reference: "Trial") -> Iterator[tuple[str, float, float]]:
        for name, exact in reference.found.items():
            size = max(float(np.linalg.norm(exact)), 1e-30)
            yield name, float(np.linalg.norm(self.found[name] - exact)) / size, LIMITS[name]

    def speeds(self) -> dict[str, float]:
        """Of the network alone. Hosts must make equally many updates, so these are counted."""
        found = {}
        for name, (call, samples) in self._timed.items():
            start, is_alone = time.monotonic(), this_host(self._plan.config).of == 1
            for count in range(1, 1000 if is_alone else 6):
                np.asarray(tf.nest.flatten(call())[0])  # Waits for the device.
                found[name] = count * samples / (seconds := time.monotonic() - start)
                if is_alone and seconds > _SECONDS_TIMED:
                    break
        return found

    def _measure(self, like: "Trial | None") -> None:
        plan = self._plan
        keras.utils.set_random_seed(plan.config.seed)
        policy = agents.module_of(plan.config.agent).make_policy(plan.config, plan.spec)
        if like:
            update_target_variables(policy.variables, like._start)
        self._start = [tf.identity(variable) for variable in policy.variables]
        self._batches: list[Batch] = like._batches if like else played_batches(plan, policy)
        self._timed: dict[str, tuple[Callable[[], Any], int]] = {}
        self.found = {"inference": self._act(policy)}
        learn = self._learn_off_policy if plan.config.replay else self._learn
        norms, variables = learn(policy)
        change = _flat(variables) - _flat(self._start[: len(variables)])  # Modules come last.
        self.found |= {"gradient's norm": np.array(norms), "weights' change": change}
        self.found["step's length"] = np.array([np.linalg.norm(change)])

    def _act(self, policy: Any) -> np.ndarray:
        state, steps, _ = self._batches[-1].unrolls
        step = tf.nest.map_structure(lambda field: field[0], steps)
        if self._plan.config.agent == "impala":
            acting = ActingNetwork(self._plan)
            update_target_variables(acting.policy.variables, policy.live_variables)
            infer = trace(lambda *inputs: acting.infer(*inputs)[0], step, state)
        else:
            act = devices.acting(policy.act)
            infer = trace(lambda *inputs: act(*inputs, tf.constant([1, 2]))[0].policy, step, state)
        self._timed["Acting"] = lambda: infer(step, state), len(step.reward)
        outputs = infer(step, state).numpy().ravel()
        return np.asarray(outputs[outputs > -1e8], float)  # Not those of illegal actions.

    def _learn(self, policy: Any) -> tuple[list[float], Any]:
        config, strategy = self._plan.config, strategy_of(self._plan.config)
        with strategy.scope() if strategy else contextlib.nullcontext():
            learner = Learner(self._plan, policy.copy(with_modules=True), strategy)
        host, rate = this_host(config), np.float32(config.learning_rate)
        with tf.device(devices.HOST):
            batches = [each.select(slice(host.number, None, host.of)) for each in self._batches]
        clock = learner.clock_at(0, 0, 1)
        learn = trace(learner.update, batches[0], rate, clock, in_turn=host.of == 1)
        norms = [float(learn(each, rate, clock)["gradient_norm"]) for each in batches]
        samples = self._batches[0].cloning_target.shape[:2].num_elements()
        self._timed["Learning"] = lambda: learn(batches[0], 0 * rate, clock), samples
        return norms, learner.policy.live_variables

    def _learn_off_policy(self, policy: Any) -> tuple[list[float], Any]:
        """Until their first update they play at random, so one seed gives them the same data."""
        config = self._plan.config
        frames = config.environments_per_actor * config.unroll_length * config.num_action_repeats
        warmup = frames * (config.n_step // config.unroll_length + 2)
        per_step = UPDATES * config.num_action_repeats / frames
        settings = {"warmup_frames": warmup, "updates_per_step": min(per_step, 100)}
        if config.agent == "dqn":
            settings["final_epsilon"] = 1.0
        plan = dataclasses.replace(self._plan, config=config.changed(**settings))
        agent = agents.module_of(config.agent).make_agent(plan, policy, threading.Event())
        with contextlib.closing(agent.train(0)) as steps:
            metrics = next(
                x.metrics for x in itertools.islice(steps, 1000) if "td_error" in x.metrics
            )
        variables = [tf.identity(variable) for variable in policy.variables]
        random = np.random.default_rng(0)
        self._timed["Learning"] = (
            lambda: agent.learn(UPDATES, 0, random),
            UPDATES * config.batch_size,
        )
        return [float(metrics["gradient_norm"])], variables


def played_batches(plan: Plan, policy: Any) -> list[Batch]:
    """The last rows of each batch stand in for replayed ones."""
    config = plan.config
    size = config.batch_size if config.agent == "impala" else config.environments_per_actor
    plan = dataclasses.replace(plan, config=config.changed(environments_per_actor=size))

    def act(step: Any, state: Any, seed: tf.Tensor, _: tf.Tensor) -> Any:
        return policy.act(step, state, seed)

    player = Player(plan, act, policy.initial_state(size), threading.Event(), shows_endings=False)
    batches, seeds = [], tf.reshape(tf.range(2 * size), [size, 2])
    with contextlib.closing(player):
        for update in range(UPDATES):
            unrolls = player.play(update).unrolls
            is_replayed = np.arange(size) >= size - num_replayed(update, size, plan.replay_ratio)
            ages = tf.constant(np.where(is_replayed, 1, -1))
            batches.append(Batch(unrolls, ages, unrolls.agent_outputs.policy, seeds))
    return batches


def _flat(tensors: Any) -> np.ndarray:
    return np.concatenate([np.ravel(each.numpy()).astype(float) for each in tensors])
