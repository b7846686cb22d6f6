"""Makes a few real updates, so that one device's can be held against another's."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from scalable_agent_v2.acting.player import Player
from scalable_agent_v2.agents import OffPolicyAgent
from scalable_agent_v2.agents.objective import DISCOUNT, IMPORTANCE_WEIGHT
from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.cluster.layout import this_host
from scalable_agent_v2.cluster.strategies import strategy_of
from scalable_agent_v2.learning.learner import Learner
from scalable_agent_v2.networks.policy import PolicyNetwork, fresh_batch
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.replay.ratio import num_replayed
from scalable_agent_v2.structs import Batch
from scalable_agent_v2.target_updates import update_target_variables
from scalable_agent_v2.training.impala.actor import ActingNetwork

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
            start, is_alone = time.monotonic(), this_host(self._plan.cluster.strategy).of == 1
            for count in range(1, 1000 if is_alone else 6):
                np.asarray(tf.nest.flatten(call())[0])  # Waits for the device.
                found[name] = count * samples / (seconds := time.monotonic() - start)
                if is_alone and seconds > _SECONDS_TIMED:
                    break
        return found

    def _measure(self, like: "Trial | None") -> None:
        plan = self._plan
        keras.utils.set_random_seed(plan.acting.seed)
        policy = plan.make_policy()
        if like:
            update_target_variables(policy.variables, like._start)
        self._start = [tf.identity(variable) for variable in policy.variables]
        self._batches: list[Batch] = like._batches if like else played_batches(plan, policy)
        self._timed: dict[str, tuple[Callable[[], Any], int]] = {}
        self.found = {"inference": self._act(policy)}
        norms, variables = self._learn(policy)
        pairs = zip(variables, self._start, strict=False)  # Modules come last.
        change = _flat([now - start for now, start in pairs if now.trainable])
        self.found |= {"gradient's norm": np.array(norms), "weights' change": change}
        self.found["step's length"] = np.array([np.linalg.norm(change)])

    def _act(self, policy: Any) -> np.ndarray:
        state, steps, _ = self._batches[-1].unrolls
        step = tf.nest.map_structure(lambda field: field[0], steps)
        if self._plan.agent.has_actors:
            acting = ActingNetwork(self._plan)
            update_target_variables(acting.policy.variables, policy.live_variables)
            infer = trace(lambda *inputs: acting.infer(*inputs)[0], step, state)
        else:
            act = devices.acting(policy.act)
            infer = trace(lambda *inputs: act(*inputs, tf.constant([1, 2]))[0].policy, step, state)
        self._timed["Acting"] = lambda: infer(step, state), len(step.reward)
        outputs = infer(step, state).numpy().ravel()
        return np.asarray(outputs[outputs > -1e8], float)  # Not those of illegal actions.

    def _learn(self, policy: PolicyNetwork) -> tuple[list[float], Any]:
        plan, strategy = self._plan, strategy_of(self._plan.cluster)
        with strategy.scope() if strategy else contextlib.nullcontext():
            learner = Learner(
                plan.agent, policy.copy(plays=True), plan.methods, plan.learner, strategy
            )
        host, rate = this_host(plan.cluster.strategy), plan.learning_rate_at(0)
        with tf.device(devices.HOST):
            batches = [each.select(slice(host.number, None, host.of)) for each in self._batches]
            of_rounds = map(learner.objective.round_fields, batches)
            batches = [
                x._replace(stored={**x.stored, **own})
                for x, own in zip(batches, of_rounds, strict=True)
            ]
            batches = [each._replace(stored=learner.hooks.stored_fields(each)) for each in batches]
        if plan.replay and plan.replay.past_batch_size:
            batches = [each._replace(past=each) for each in batches]
        clock = plan.clock_at(0, 0, 1)
        learn = trace(learner.update, batches[0], rate, clock, in_turn=host.of == 1)
        norms = [float(learn(each, rate, clock)["gradient_norm"]) for each in batches]
        samples = self._batches[0].has_action.shape.num_elements()
        self._timed["Learning"] = lambda: learn(batches[0], 0 * rate, clock), samples
        return norms, learner.policy.live_variables


def played_batches(plan: Plan, policy: PolicyNetwork) -> list[Batch]:
    """The last rows of each batch stand in for replayed ones."""
    size = getattr(plan.agent, "batch_size", plan.acting.environments_per_actor)
    acting, stored = dataclasses.replace(plan.acting, environments_per_actor=size), {}
    if isinstance(plan.agent, OffPolicyAgent):
        acting, ones = dataclasses.replace(acting, unroll_length=1), tf.ones([1, size])
        stored = {DISCOUNT: plan.agent.discounting * ones, IMPORTANCE_WEIGHT: ones}
    plan, batches = dataclasses.replace(plan, acting=acting), []
    player = Player(plan, policy, threading.Event(), shows_endings=False)
    with contextlib.closing(player):
        for update in range(UPDATES):
            is_replayed = np.arange(size) >= size - num_replayed(update, size, plan.replay_ratio)
            ages, batch = np.where(is_replayed, 1, -1), fresh_batch(player.play(update).unrolls)
            batches.append(
                batch._replace(ages=tf.constant(ages), stored=stored, draw_odds=tf.ones(size))
            )
    return batches


def _flat(tensors: Any) -> np.ndarray:
    return np.concatenate([np.ravel(each.numpy()).astype(float) for each in tensors])
