"""What the loops of all agents share, and what the run asks of one."""

import contextlib
import pkgutil
import threading
from collections.abc import Generator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import tensorflow as tf

from scalable_agent_v2.learning.learner import Learner
from scalable_agent_v2.networks.policy import PolicyNetwork
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import Clock, Progress
from scalable_agent_v2.training.memory import Memory


def make_trainer(plan: Plan, policy: PolicyNetwork, stop: threading.Event) -> "Trainer":
    """It traces the update, so a method's mistake shows before anything is written."""
    trainer: Trainer = pkgutil.resolve_name(plan.agent.trainer)(plan, policy, stop)
    return trainer


class Trainer:
    """Trains the policy that it is given."""

    memory: Memory | None = None  # The replay of the run's method.

    def __init__(self, plan: Plan, learner: Learner, stop: threading.Event) -> None:
        self.plan, self.learner, self._stop = plan, learner, stop
        # The variables that a resumed run needs, beside the policy's.
        self.state: dict[str, Mapping[str, tf.Variable]] = dict(learner.state)
        if learner.hooks.having("end_phase") or learner.hooks.having("begin_phase"):
            # The frame of a phase's last update, until `end_phase` has been called for it.
            self._unannounced = tf.Variable(-1, dtype=tf.int64, trainable=False)
            self.state["boundary"] = {"unannounced": self._unannounced}

    def train(self, start_frame: int) -> Generator[Progress, None, None]:
        """Learns until it is closed. The state is whole at each yield."""
        raise NotImplementedError

    def next_clock(self, update: int, frame: int, new_frames: int) -> Clock:
        """Call it before each update. It also tells the methods that a phase has ended."""
        clock = self.plan.clock_at(update, frame, new_frames)
        self.announce_any_boundary(clock)
        if "boundary" in self.state and clock.updates_left == 1:
            self._unannounced.assign(frame)
        return clock

    def announce_any_boundary(self, upcoming: Clock) -> None:
        """Call it only after a yield, so that the phase's evaluation has the weights it left."""
        if "boundary" in self.state and (last_frame := int(self._unannounced.numpy())) >= 0:
            ended = self.plan.clock_at(int(upcoming.updates), last_frame, 1)
            ended = ended._replace(frames=upcoming.frames, updates_left=np.int64(0))
            self.learner.end_phase(ended, upcoming)
            self._unannounced.assign(-1)

    def saving(self) -> AbstractContextManager[None]:
        """Surrounds the writing of a checkpoint, so that what lies outside it keeps in step."""
        return self.memory.saving(self.num_offered()) if self.memory else contextlib.nullcontext()

    def num_offered(self) -> int:
        """Returns how many unrolls `memory` had been offered at the last yield, on all hosts."""
        raise NotImplementedError

    def copy_replay(self, folder: Path) -> None:
        """Copies what the last checkpoint needs from outside it."""
        if self.memory:
            self.memory.copy_into(folder)

    def replay_shares(self) -> dict[str, float]:
        """Returns each task's share of the replay, for logs."""
        return self.memory.task_shares() if self.memory else {}

    def close(self) -> None:
        if self.memory:
            self.memory.close()
