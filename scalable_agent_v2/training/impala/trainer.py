"""Joins IMPALA's parts: actors feed the mixer, which feeds the learner, which refreshes them."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.agents import ActorLearnerAgent
from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.cluster.hosts import Hosts
from scalable_agent_v2.cluster.strategies import strategy_of
from scalable_agent_v2.learning.blame import blame_method
from scalable_agent_v2.learning.learner import ROW_PRIORITIES, Learner
from scalable_agent_v2.networks.policy import PolicyNetwork, fresh_batch
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.replay.codec import UnrollCodec
from scalable_agent_v2.structs import Batch, Clock, Episode, Progress, Terms, Unrolls
from scalable_agent_v2.target_updates import periodic_target_update, update_target_variables
from scalable_agent_v2.training.impala import diagnostics
from scalable_agent_v2.training.impala.actor import ActingNetwork, Actors, Delivery
from scalable_agent_v2.training.impala.mixer import Mixer
from scalable_agent_v2.training.memory import Memory
from scalable_agent_v2.training.trainer import Trainer

if TYPE_CHECKING:
    from scalable_agent_v2.training.impala.remote_actors import RemoteActors


class ActorLearnerTrainer(Trainer):
    def __init__(self, plan: Plan, policy: PolicyNetwork, stop: threading.Event) -> None:
        assert isinstance(agent := plan.agent, ActorLearnerAgent)
        self._agent, self._policy, self._hosts = agent, policy, Hosts(plan.cluster)
        strategy, self._size = strategy_of(plan.cluster), agent.batch_size // self._hosts.count
        with strategy.scope() if strategy else tf.device(devices.for_acting()):
            # Only the learner's copy is spread over devices.
            learning = policy.copy(plays=True) if strategy else policy
            learner = Learner(agent, learning, plan.methods, plan.learner, strategy)
        super().__init__(plan, learner, stop)
        self.acting = ActingNetwork(plan)
        self._refresh_acting = periodic_target_update(
            self.acting.policy.variables, policy.live_variables, agent.actor_update_period
        )
        self._updates = self._refresh_acting.calls
        self.state["updates"] = {"count": self._updates}
        self._codec = self.acting.codec
        if plan.replay:
            fields = learner.hooks.stored_fields(policy.blank_batch(plan.acting.unroll_length, 2))
            self._codec = UnrollCodec(self._codec.signature, fields)
            self.memory = Memory(plan, learner, self._codec, agent.batch_size)
        self._annotate: Callable[..., Any] | None = None
        if self.memory and (self._codec.stored or self.memory.has_priorities):
            rows = tf.TensorSpec([self._size, self.acting.codec.row_bytes], tf.uint8)
            self._annotate = trace(self._annotated, rows, Clock().seed)
        self._mixer = Mixer(plan, self._codec, self.memory)
        # Only a large torso gains more from other cores than the changes of thread cost.
        in_turn = self._hosts.count == 1 and not plan.has_large_torso
        example = self._mixer.signature, np.float32(0), Clock()
        self._learn = trace(self._update, *example, in_turn=in_turn)

    def train(self, start_frame: int) -> Generator[Progress, None, None]:
        plan, learner, mixer, frame = self.plan, self.learner, self._mixer, start_frame
        update_target_variables(self.acting.policy.variables, self._policy.live_variables)
        update_target_variables(learner.policy.variables, self._policy.variables)
        self.acting.version = first_update = int(self._updates)
        if self.memory:
            self.memory.open(self.num_offered(), start_frame)
        diagnose = functools.partial(diagnostics.diagnose, learner, bool(plan.replay_ratio))
        diagnose = tf.function(diagnose, autograph=False)
        with mixer.running(), self._actors(lambda: frame >= plan.schedule.total_frames) as actors:
            arrivals = in_batches(actors.deliveries(start_frame), self._size)
            upcoming = next(arrivals)
            self._put(first_update, upcoming[0], frame)
            for update in itertools.count(first_update):
                (fresh, episodes), upcoming = upcoming, next(arrivals)
                (new_frames,) = self._hosts.total(int(fresh.frames.sum()))
                batch, rate = mixer.get(), plan.learning_rate_at(frame)
                clock = self.next_clock(update, frame, new_frames)
                # Last, so that the mixer takes the GIL only once the update has given it up.
                self._put(update + 1, upcoming[0], frame + new_frames)
                try:
                    metrics = self._learn(batch, rate, clock)
                except tf.errors.OpError as error:
                    blame_method(learner, error, batch, clock)
                    raise
                if ROW_PRIORITIES in metrics:  # They are [a device's rows, all hosts' devices].
                    by_host = np.hsplit(metrics.pop(ROW_PRIORITIES).numpy(), self._hosts.count)
                    mixer.set_priorities(by_host[self._hosts.number].ravel())
                if update % self._agent.actor_update_period == 0:
                    self.acting.version = update + 1
                metrics |= {"learning_rate": rate, "policy_lag": update - fresh.versions.min()}
                if (update + 1) % diagnostics.PERIOD == 0:
                    learner.view.hidden_layers()  # The first call watches the torsos, eagerly.
                    metrics |= diagnose(batch)
                frame += new_frames
                yield Progress(new_frames, episodes, metrics)

    def num_offered(self) -> int:
        return int(self._updates) * self._agent.batch_size

    def _put(self, update: int, fresh: Unrolls, frame: int) -> None:
        annotated = fresh.rows, ()
        if self._annotate:  # Not in the mixer's thread, where an update may be under way.
            annotated = self._annotate(fresh.rows, self.plan.clock_at(update, frame, 1).seed)
        self._mixer.put(update, annotated, fresh.tasks, frame)

    def _annotated(self, rows: tf.Tensor, seed: tf.Tensor) -> Any:
        assert self.memory is not None
        unrolls, noise, _ = self.acting.codec.unpack(rows)
        batch = fresh_batch(unrolls, seed)._replace(
            cloning_target=unrolls.agent_outputs.policy - noise
        )
        batch = batch._replace(stored=self.learner.hooks.stored_fields(batch))
        return self.memory.annotated(batch, noise)

    def _update(self, batch: Batch, rate: tf.Tensor, clock: Clock) -> Terms:
        metrics = self.learner.update(batch, rate, clock)
        if self.learner.policy is not self._policy:
            update_target_variables(self._policy.variables, self.learner.policy.variables)
        # The lock is taken last, so that actors wait for the copy and not for the whole update.
        with tf.control_dependencies([v.read_value() for v in self._policy.live_variables]):
            self.acting.write(self._refresh_acting)
        return metrics

    @contextlib.contextmanager
    def _actors(self, is_finished: Callable[[], bool]) -> Iterator["Actors | RemoteActors"]:
        actors: Actors | RemoteActors
        if self.plan.cluster.has_actor_hosts:
            # Other runs are spared the memory of gRPC and of the certificates' library.
            from scalable_agent_v2.training.impala import remote_actors

            actors = remote_actors.RemoteActors(self.plan, self.acting, self._stop)
        else:
            actors = Actors(self.plan, self.acting, self._stop, self._hosts.number)
        try:
            yield actors
        finally:
            if is_finished():
                actors.dismiss()
            actors.close()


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
