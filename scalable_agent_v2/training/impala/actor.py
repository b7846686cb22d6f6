"""Actors: each plays its environments for one unroll at a time, inside a `tf.function`."""

import collections
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import tensorflow as tf

import dynamic_batching
from scalable_agent_v2.acting.explorer import Explorer
from scalable_agent_v2.acting.stage_choice import make_stage
from scalable_agent_v2.acting.stages import Script
from scalable_agent_v2.agents import ActorLearnerAgent
from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import can_run_in_turn, with_onednn
from scalable_agent_v2.cluster.layout import this_host
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.replay.codec import UnrollCodec
from scalable_agent_v2.structs import ActorOutput, Episode, StepOutput, Unrolls, stateless_seed
from scalable_agent_v2.training.impala.boredom import Boredom

Delivery = tuple[Unrolls, list[Episode]]
_BOREDOM_STREAM = 1


class ActingNetwork:
    """The actors' copy of the policy. Its lock keeps readers from seeing half-written weights."""

    def __init__(self, plan: Plan) -> None:
        with tf.device(devices.for_acting()):
            self.policy = plan.make_policy(only_acts=True, plays=False)
        self.codec = UnrollCodec(self.policy.unroll_signature(plan.acting.unroll_length, None))
        with tf.device(devices.HOST):
            self._lock = tf.CriticalSection()
        self._compiled = devices.acting(devices.compiled(self.policy.infer))
        infer = self.policy.infer
        self._infer_on_cpu = with_onednn(infer) if plan.has_large_torso else infer
        self.version = 0  # Updates that its weights have had.

    def infer(self, step: StepOutput, state: Any) -> Any:
        """On a CPU the lock would cost two changes of thread, so a call may mix two updates.

        Each variable is whole, and an unroll stores the policy that really acted.
        """
        with tf.device(devices.HOST):
            if not devices.gpus():
                return self._infer_on_cpu(step, state)
            return self._lock.execute(lambda: self._infer_with_xla(step, state))

    @tf.function(autograph=False)
    def read(self) -> list[tf.Tensor]:
        weights: list[tf.Tensor] = self._lock.execute(self._values)
        return weights

    def write(self, assign_weights: Callable[[], None]) -> None:
        def write_and_read() -> list[tf.Tensor]:
            assign_weights()
            return self._values()  # The lock is held until these results are there.

        self._lock.execute(write_and_read)

    def _values(self) -> list[tf.Tensor]:
        return [variable.read_value() for variable in self.policy.variables]

    def _infer_with_xla(self, step: StepOutput, state: Any) -> Any:
        """Pads the rows to a power of two, since XLA compiles anew for each size."""
        rows = tf.shape(step.reward)[0]
        sizes = 2 ** tf.range(24)
        index = tf.range(sizes[tf.searchsorted(sizes, [rows])[0]]) % rows
        padded = tf.nest.map_structure(lambda x: tf.gather(x, index), (step, state))
        inferred = self._compiled(*padded)
        return tf.nest.map_structure(lambda x: x[:rows], inferred)


class Actors:
    """Actors take turns to deliver, and each is at most one unroll ahead of the learner.

    That bounds the policy lag, and gives slow and fast environments equal frames.
    """

    def __init__(
        self, plan: Plan, acting: ActingNetwork, stop: threading.Event, host: int = 0
    ) -> None:
        assert isinstance(plan.agent, ActorLearnerAgent)
        settings, self._codec = plan.acting, acting.codec
        self._plan, self._acting = plan, acting
        self._host, self._hosts = host, this_host(plan.cluster.strategy).of
        self._size = settings.environments_per_actor
        actors = range(settings.num_actors)
        self._explorer = Explorer(plan, acting.policy)
        with tf.device(devices.HOST):
            state = acting.policy.initial_state(self._size), self._explorer.initial_state()
        self._states = [state for _ in actors]
        shape = self._size, self._codec.signature.agent_outputs.policy.shape[-1]
        noise = plan.agent.boredom_noise
        self._boredoms = [Boredom(noise, shape, settings.unroll_length) for _ in actors]
        self._pool = ThreadPoolExecutor(settings.num_actors, "actor")
        rows = settings.num_actors * self._size
        self._infer = dynamic_batching.batch_fn_with_options(maximum_batch_size=rows)(acting.infer)
        self._infer.callers_serve = can_run_in_turn(held_threads=settings.num_actors)
        answer = tf.nest.map_structure(
            lambda spec: tf.TensorSpec([self._size, *spec.shape[2:]], spec.dtype),
            self._codec.signature.agent_outputs,
        )
        arguments = tf.TensorSpec([2], tf.int32), tf.TensorSpec(shape), self._explorer.phase_at(0)
        examples = answer, state, arguments
        script = Script(self._act, self._pack, *examples, held_threads=settings.num_actors)
        self._stage = make_stage(plan, plan.options, script, stop)

    def deliveries(self, start_frame: int) -> Iterator[Delivery]:
        settings, schedule = self._plan.acting, self._plan.schedule
        frames_in_a_turn = self._size * settings.unroll_frames * self._hosts  # Hosts play at once.
        ahead = 1 if settings.deterministic else settings.num_actors
        claimed = start_frame
        pending: collections.deque[Future[Delivery]] = collections.deque()
        delivery = None
        for index in itertools.cycle(range(settings.num_actors)):
            own = range(index * self._size, (index + 1) * self._size)
            tasks = schedule.assign(claimed, own, settings.num_actors * self._size)
            pending.append(self._pool.submit(self.play, index, tasks, claimed))
            claimed += frames_in_a_turn
            if delivery is not None and not settings.deterministic:
                yield delivery  # Its actor has been set to work again first.
            if len(pending) == ahead:
                delivery = _pop_first(pending)
                claimed -= frames_in_a_turn - self._hosts * int(delivery[0].frames.sum())
                if settings.deterministic:
                    yield delivery

    def play(self, index: int, tasks: list[str], frame: int) -> Delivery:
        """Returns an actor's next unrolls. Other tasks than before start new episodes."""
        plan, version, boredom = self._plan, self._acting.version, self._boredoms[index]
        stream = plan.acting.seed, index, frame, self._host
        offsets = boredom.offsets(np.random.default_rng([*stream, _BOREDOM_STREAM]))
        arguments = stateless_seed(*stream), offsets, self._explorer.phase_at(frame)
        delivered, self._states[index], episodes, _ = self._stage.play(
            index, tasks, stream, frame, self._states[index], *arguments
        )
        rows, frames, was_rewarded = map(np.asarray, delivered)
        boredom.observe(was_rewarded)
        places = np.array([plan.task_places[name] for name in tasks])
        return Unrolls(rows, places, frames, np.full(len(tasks), version)), episodes

    def dismiss(self) -> None:
        """Only actors on other hosts need to be told that training has ended."""

    def close(self) -> None:
        self._stage.interrupt()
        self._infer.close()
        self._pool.shutdown(cancel_futures=True)
        self._stage.close()

    def _act(
        self, step: StepOutput, state: Any, time: Any, seed: Any, offsets: Any, phase: Any
    ) -> Any:
        step, _, of_explorer = self._explorer.shown(step, state[1], phase)
        policy, *rest = self._infer(step, state[0])
        answer, of_policy = self._acting.policy.choose((policy + offsets, *rest), seed + [0, time])
        return answer, (of_policy, of_explorer)

    def _pack(self, unrolls: ActorOutput, seed: tf.Tensor, offsets: tf.Tensor, _: Any) -> Any:
        unrolls = unrolls._replace(agent_state=unrolls.agent_state[0])
        steps = tf.math.count_nonzero(~unrolls.env_outputs.is_last[:-1], axis=0)
        was_rewarded = tf.reduce_any(unrolls.env_outputs.reward[1:] != 0, axis=0)
        rows = self._codec.pack(unrolls, offsets)
        return rows, steps * self._plan.acting.num_action_repeats, was_rewarded


def _pop_first(pending: collections.deque[Future[Delivery]]) -> Delivery:
    """Also raises a later actor's error, since the first may be waiting for that one's answer."""
    playing = set(pending)
    while pending[0] in playing:
        ended, playing = wait(playing, return_when=FIRST_COMPLETED)
        for each in ended:
            each.result()
    return pending.popleft().result()
