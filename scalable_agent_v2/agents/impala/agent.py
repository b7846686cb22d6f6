"""Joins IMPALA's parts: actors feed the mixer, which feeds the learner, which refreshes them."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import tensorflow as tf

from scalable_agent_v2.agents.impala import diagnostics
from scalable_agent_v2.agents.impala.actor import ActingNetwork, Actors, Delivery, unroll_codec
from scalable_agent_v2.agents.impala.mixer import Memory, Mixer
from scalable_agent_v2.agents.impala.remote_actors import RemoteActors
from scalable_agent_v2.agents.learner import Learner
from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.cluster.hosts import Hosts
from scalable_agent_v2.cluster.layout import this_host
from scalable_agent_v2.cluster.strategies import device_for_batches, strategy_of
from scalable_agent_v2.networks import optimizers
from scalable_agent_v2.networks.actor_critic import ActorCritic
from scalable_agent_v2.replay import shards
from scalable_agent_v2.replay.reservoir import Reservoir
from scalable_agent_v2.resolve.plans import Plan
from scalable_agent_v2.structs import Batch, Clock, Episode, Items, Progress, Unrolls
from scalable_agent_v2.target_updates import periodic_target_update, update_target_variables


class Impala:
    def __init__(self, plan: Plan, policy: ActorCritic, stop: threading.Event) -> None:
        self._plan, self._stop = plan, stop
        self._policy, self._hosts = policy, Hosts(plan.config)
        config, strategy = plan.config, strategy_of(plan.config)
        with strategy.scope() if strategy else tf.device(devices.for_acting()):
            # Only the learner's copy is spread over devices.
            learning = policy.copy(with_modules=True) if strategy else policy
            self._learner = Learner(plan, learning, strategy)
        self._acting = ActingNetwork(plan)
        self._refresh_acting = periodic_target_update(
            self._acting.policy.variables, policy.live_variables, config.actor_update_period
        )
        self._updates = self._refresh_acting.calls
        self._reservoir: Reservoir | None = None
        size = config.batch_size // self._hosts.count
        unrolls = policy.unroll_signature(config.unroll_length, size)
        ages, seeds = tf.TensorSpec([size], tf.int64), tf.TensorSpec([size, 2], tf.int32)
        batch = Batch(unrolls, ages, unrolls.agent_outputs.policy, seeds)
        # The deep torso's update outweighs all the acting, and its ops are worth sharing out.
        in_turn = self._hosts.count == 1 and config.torso != "deep"
        example = batch, np.float32(0), self._learner.clock_at(0, 0, 1)
        self._learn = trace(self._update, *example, in_turn=in_turn)

    def train(self, start_frame: int) -> Generator[Progress, None, None]:
        config, learner, acting = self._plan.config, self._learner, self._acting
        frame, first_update = start_frame, int(self._updates)
        update_target_variables(acting.policy.variables, self._policy.live_variables)
        update_target_variables(learner.policy.variables, self._policy.variables)
        acting.version = first_update
        diagnose = functools.partial(diagnostics.diagnose, learner, bool(self._plan.replay))
        diagnose = tf.function(diagnose, autograph=False)
        with (
            contextlib.closing(self._mixer(start_frame)) as mixer,
            self._actors(lambda: frame >= config.total_environment_frames) as actors,
        ):
            arrivals = in_batches(
                actors.deliveries(start_frame), config.batch_size // self._hosts.count
            )
            upcoming = next(arrivals)
            mixer.put(first_update, upcoming[0])
            for update in itertools.count(first_update):
                (fresh, episodes), upcoming = upcoming, next(arrivals)
                mixer.put(update + 1, upcoming[0])  # It is mixed while this one is learned from.
                batch = mixer.get()
                (new_frames,) = self._hosts.total(int(fresh.frames.sum()))
                rate = np.array(optimizers.learning_rate_at(config, frame), np.float32)
                learner.pass_boundary(clock := learner.clock_at(update, frame, new_frames))
                try:
                    metrics = self._learn(batch, rate, clock)
                except tf.errors.OpError as error:
                    learner.blame_method(error, batch, clock)
                    raise
                if update % config.actor_update_period == 0:
                    acting.version = update + 1
                metrics |= {"learning_rate": rate, "policy_lag": update - fresh.versions.min()}
                if (update + 1) % diagnostics.PERIOD == 0:
                    metrics |= diagnose(batch)
                frame += new_frames
                yield Progress(new_frames, episodes, metrics)

    def checkpoint_items(self) -> Items:
        return {**self._learner.state, "updates": {"count": self._updates}}

    def method_weights(self) -> list[tf.Variable]:
        return self._learner.method_weights

    def saving(self) -> AbstractContextManager[None]:
        if self._reservoir is None:
            return contextlib.nullcontext()
        return self._reservoir.saving(int(self._updates) * self._plan.config.batch_size)

    def copy_replay(self, folder: Path) -> None:
        if self._reservoir is not None:
            self._reservoir.copy_into(folder)
        elif self._plan.replay and self._hosts.number == 0:  # It has not been opened yet.
            shards.copy_all(self._plan.folder.path, folder)

    def replay_shares(self) -> dict[str, float]:
        if self._reservoir is None:
            return {}
        tasks = self._plan.tasks
        return dict(zip(tasks, self._reservoir.task_shares(len(tasks)), strict=True))

    def close(self) -> None:
        if self._reservoir is not None:
            self._reservoir.close()

    def _update(self, batch: Batch, rate: tf.Tensor, clock: Clock) -> dict[str, tf.Tensor]:
        metrics = self._learner.update(batch, rate, clock)
        if self._learner.policy is not self._policy:
            update_target_variables(self._policy.variables, self._learner.policy.variables)
        # The lock is taken last, so that actors wait for the copy and not for the whole update.
        with tf.control_dependencies([v.read_value() for v in self._policy.live_variables]):
            self._acting.write(self._refresh_acting)
        return metrics

    @contextlib.contextmanager
    def _actors(self, is_finished: Callable[[], bool]) -> Iterator[Actors | RemoteActors]:
        actors: Actors | RemoteActors
        if self._plan.config.has_actor_hosts:
            actors = RemoteActors(self._plan, self._acting, self._stop)
        else:
            actors = Actors(self._plan, self._acting, self._stop, self._hosts.number)
        try:
            yield actors
        finally:
            if is_finished():
                actors.dismiss()
            actors.close()

    def _mixer(self, start_frame: int) -> Mixer:
        plan, config, hooks, memory = self._plan, self._plan.config, self._learner.hooks, None
        if plan.replay is not None:
            self._reservoir = self._open_reservoir(
                plan.replay.replay_capacity_frames or 0, start_frame
            )
            keys = hooks.replay_keys if hooks.having("replay_keys") else None
            memory = Memory(self._reservoir, plan.replay_ratio, keys)
        return Mixer(
            unroll_codec(plan, self._policy),
            memory,
            batch_size=config.batch_size,
            seed=config.seed,
            host=this_host(config),
            device=device_for_batches(config),
        )

    def _open_reservoir(self, capacity_frames: int, start_frame: int) -> Reservoir:
        config, hosts, replay = self._plan.config, self._hosts, self._plan.folder.replay
        unroll_frames = config.unroll_length * config.num_action_repeats
        if hosts.number == 0:
            shards.share_out(replay, hosts.count, config.batch_size)
        hosts.wait()
        capacity = -(-(capacity_frames // unroll_frames) // hosts.count)
        offered = int(self._updates) * config.batch_size
        # The parent of a branch may have had a smaller replay, or none.
        own = (start_frame - self._plan.branched_at) // unroll_frames // hosts.count
        return Reservoir(shards.shard_path(replay, hosts.number), capacity, offered, own)


def in_batches(deliveries: Iterator[Delivery], size: int) -> Iterator[Delivery]:
    """Regroups unrolls so that each group has `size`, in their order of arrival."""
    waiting: list[Unrolls] = []
    episodes: list[Episode] = []
    for unrolls, ended in deliveries:
        waiting.append(unrolls)
        episodes += ended
        if sum(len(each.rows) for each in waiting) < size:
            continue
        if len(waiting) > 1:
            unrolls = Unrolls(*map(np.concatenate, zip(*waiting, strict=True)))
        while len(unrolls.rows) >= size:
            yield Unrolls(*(field[:size] for field in unrolls)), episodes
            unrolls, episodes = Unrolls(*(field[size:] for field in unrolls)), []
        waiting = [unrolls] if len(unrolls.rows) else []
