"""Stores each round's transitions in the buffer that --replay names, and learns from samples."""

import contextlib
import io
import math
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.acting.player import Played
from scalable_agent_v2.agents import OffPolicyAgent
from scalable_agent_v2.agents.objective import DISCOUNT, IMPORTANCE_WEIGHT, TransitionObjective
from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.learning.learner import ROW_ERRORS
from scalable_agent_v2.networks.policy import PolicyNetwork, fresh_batch
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.replay.buffers import Buffer
from scalable_agent_v2.replay.generative import GenerativeReplay
from scalable_agent_v2.replay.transitions import Transition, TransitionCutter, TransitionSource
from scalable_agent_v2.storage.folder import write_atomically
from scalable_agent_v2.structs import ActorOutput, AgentOutput, Batch, Clock, StepOutput, Terms
from scalable_agent_v2.target_updates import update_target_variables
from scalable_agent_v2.training.rounds import BatchAt, RoundTrainer, by_row, padded

_MAX_UPDATES_IN_A_CALL = 256  # Bounds the memory of a sample, and the wait for Ctrl-C.


class OffPolicyTrainer(RoundTrainer):
    """To a method, the buffer's samples are a batch's fresh rows."""

    shows_endings = True

    def __init__(self, plan: Plan, policy: PolicyNetwork, stop: threading.Event) -> None:
        super().__init__(plan, policy, stop)
        assert isinstance(agent := plan.agent, OffPolicyAgent)
        self._agent, self._cutter = agent, TransitionCutter(agent.n_step, agent.discounting)
        self.buffer = self._empty_buffer()
        self._further_updates = self._updates_after_phases()
        if agent.starts_anew_in_each_phase:
            self._phase_start = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.state["restart"] = {"phase_start": self._phase_start}
        with tf.device("CPU"):  # The buffer travels in the checkpoint, as the bytes of a .npz file.
            self._saved_buffer = tf.Variable("", trainable=False)
        self.state["replay"] = {"npz": self._saved_buffer}
        self._round_size = plan.acting.environments_per_actor * plan.acting.unroll_length
        most = min(math.ceil(self._round_size * agent.updates_per_step), _MAX_UPDATES_IN_A_CALL)
        self.prepare(
            self._blank(self._round_size),
            self._blank(most, agent.batch_size),
            batch_size=agent.batch_size,
            most_updates=most,
            rows_per_update=1 / agent.updates_per_step,
        )

    def rounds(self, frame: int) -> Generator[Played, None, None]:
        """Each round is played while the last is learned from, by weights that are one round old.

        They are copied between rounds, so a seed still fixes the run.
        """
        with tf.device(devices.for_acting()):
            acting = self.policy.copy()
        refresh = trace(
            lambda: update_target_variables(acting.variables, self.policy.live_variables)
        )
        with contextlib.closing(player := self.make_player(acting)), ThreadPoolExecutor(1) as pool:
            try:
                upcoming = pool.submit(player.play, frame)
                while True:
                    frame += (played := upcoming.result()).frames
                    refresh()
                    upcoming = pool.submit(player.play, frame)
                    yield played
            finally:
                player.interrupt()

    def learn_from(self, played: Played, frame: int, random: np.random.Generator) -> Terms:
        self._load_buffer()
        first, end = (self._updates_by(x) for x in (frame, frame + played.frames))
        clock, metrics = self.next_clock(first, frame, played.frames), Terms()
        if self._agent.starts_anew_in_each_phase:
            self._restart_if_phase_is_new(frame)
        self._store(played, clock, random)
        # The clock has counted the phase's rounds. Methods count its updates.
        later = self._updates_by(frame + int(clock.updates_left) * played.frames) - end
        for update in range(first, end if len(self.buffer) else 0, self._most_updates):
            own = self.plan.clock_at(update, frame, 1)
            own = own._replace(updates_left=np.int64(later + end - update))
            count = min(end - update, self._most_updates)
            metrics = self._learn_from_buffer(count, frame + played.frames, own, random)
        return metrics | {"memory_bytes": self.buffer.num_bytes(), "replay_size": len(self.buffer)}

    def as_batch(self, fresh: tuple[Transition, tf.Tensor], seed: tf.Tensor) -> Batch:
        """Each transition becomes an unroll of one step, with the network's present outputs."""
        (s_tm1, a_tm1, r_t, discount_t, s_t), weights = fresh
        no, has_ended = tf.zeros([2, *r_t.shape], tf.bool), discount_t == 0
        observation = tuple(map(tf.stack, zip(s_tm1, s_t, strict=True)))
        steps = StepOutput(
            tf.stack([0 * r_t, r_t]), tf.stack([no[0], has_ended]), no, no, observation
        )
        policy, baseline, *_ = self.policy.outputs(TransitionObjective.step(steps, 0))
        batch = fresh_batch(
            ActorOutput((), steps, AgentOutput(a_tm1[None], policy, baseline)), seed
        )
        batch = batch._replace(
            stored={DISCOUNT: discount_t[None], IMPORTANCE_WEIGHT: weights[None]}
        )
        return batch._replace(stored=self.learner.hooks.stored_fields(batch))

    def batches(self, data: Any, clock: Clock) -> BatchAt:
        return lambda index, seed: self.as_batch(
            tf.nest.map_structure(lambda field: tf.gather(field, index), data), seed
        )

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        self._load_buffer()  # A resumed run may be stopped before it has played.
        self._saved_buffer.assign(_as_npz(self.buffer.state()))
        with super().saving():
            yield
        self._saved_buffer.assign("")
        if isinstance(self.buffer, GenerativeReplay) and len(self.buffer):
            write_atomically(self.plan.folder.transitions, _as_npz(self.buffer.examples()))

    def replay_shares(self) -> dict[str, float]:
        shares = self.buffer.task_shares(len(self.plan.tasks)) if len(self.buffer) else ()
        return super().replay_shares() or dict(zip(self.plan.tasks, shares, strict=False))

    def _empty_buffer(self) -> TransitionSource:
        kind = GenerativeReplay if self.plan.buffer.replay in ("gan", "generative") else Buffer
        return kind(self.plan.buffer, self.plan.spec)

    def _restart_if_phase_is_new(self, frame: int) -> None:
        if (start := self.plan.schedule.phase_at(frame).start) == int(self._phase_start):
            return
        self._phase_start.assign(start)
        self.learner.trained.reset_optimizer([*self.learner.trained.named.values()])
        if self.plan.buffer.replay != "reservoir":  # Keeping old tasks' data is what that is for.
            self.buffer = self._empty_buffer()

    def _store(self, played: Played, clock: Clock, random: np.random.Generator) -> None:
        _, steps, acted = played.unrolls
        steps = steps._replace(reward=self._agent.learned_rewards(steps.reward))
        if played.has_restarted:
            self._cutter.restart()
        steps, actions = tf.nest.map_structure(np.asarray, (steps, acted.action))
        transitions, origins = self._cutter.cut(steps, actions, played.tasks)
        self.buffer.add(transitions, origins, random)
        if self.memory:
            fresh = padded((transitions, np.ones_like(transitions.r_t)), self._round_size)
            self.remember(fresh, origins.tasks, clock, random)

    def _learn_from_buffer(self, count: int, frame: int, clock: Clock, random: Any) -> Terms:
        progress = min(frame / self.plan.schedule.total_frames, 1.0)
        *data, slots = self.buffer.sample((count, self._agent.batch_size), random, progress)
        rate, own = self.plan.learning_rate_at(frame), self._fresh_rows
        metrics = self.learn(padded(tuple(data), self._most_updates), count, rate, clock, random)
        if ROW_ERRORS in metrics:
            errors = by_row(metrics.pop(ROW_ERRORS), count)
            self.buffer.learned(slots[:, :own], errors[:, :own])
            metrics["td_error"] = np.abs(errors).mean()
        return metrics

    def _updates_after_phases(self) -> dict[int, int]:
        """Returns those that methods ask for, by the frame at which their phase ends."""
        hooks, schedule, further = self.learner.hooks, self.plan.schedule, {}
        for phase in schedule.phases if hooks.having("updates_after_phase") else ():
            end = schedule.phase_at(phase.start).end  # The run may end before its last phase does.
            in_play = self._updates_in_play(end) - self._updates_in_play(phase.start)
            further[end] = hooks.updates_after_phase(in_play)
        return further

    def _updates_by(self, frame: int) -> int:
        further = sum(count for end, count in self._further_updates.items() if end <= frame)
        return self._updates_in_play(frame) + further

    def _updates_in_play(self, frame: int) -> int:
        starts, warmup = [0], self._agent.warmup_frames
        if self._agent.starts_anew_in_each_phase:
            starts = [phase.start for phase in self.plan.schedule.phases if phase.start < frame]
        idle = sum(min(frame - start, warmup) for start in starts)
        steps = (frame - idle) / self.plan.acting.num_action_repeats
        return math.floor(steps * self._agent.updates_per_step)

    def _blank(self, *shape: int) -> tuple[Transition, tf.Tensor]:
        """Returns transitions of zeros, with their importance weights."""
        inputs, actions, zeros = self.plan.spec.inputs, self.plan.spec.actions, tf.zeros(shape)
        seen = tuple(tf.zeros([*shape, *each.shape], each.dtype) for each in inputs)
        action = tf.zeros([*shape, *actions.shape], actions.dtype)
        return Transition(seen, action, zeros, zeros, seen), zeros

    def _load_buffer(self) -> None:
        if saved := self._saved_buffer.numpy():
            self.buffer.load(dict(np.load(io.BytesIO(saved))))
            self._saved_buffer.assign("")


def _as_npz(arrays: dict[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()
