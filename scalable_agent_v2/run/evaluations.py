"""When a run is evaluated. A copy of the policy plays, so that training can go on meanwhile."""

import math
import threading
from collections.abc import Callable, Mapping

import tensorflow as tf

from scalable_agent_v2.acting.evaluation import Evaluation, Evaluator
from scalable_agent_v2.backend import devices
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.storage import checkpoints, points
from scalable_agent_v2.storage.log import RunLog
from scalable_agent_v2.target_updates import update_target_variables


class Evaluations:
    def __init__(self, plan: Plan, log: RunLog, stop: threading.Event) -> None:
        self._plan, self._log = plan, log
        self._under_way: tuple[int, Evaluation] | None = None  # With its frame.
        self.close: Callable[[], None] = lambda: None
        if plan.evaluation.evaluations_per_phase:
            with tf.device(devices.for_acting()):
                self._copy = plan.make_policy(only_acts=True)
            playing = self._copy.for_playing(plan.evaluation.evaluation_policy)
            self._evaluator = Evaluator(plan, plan.options, playing, stop)
            self.close = self._evaluator.close
        # Goes by the log, so that an evaluation which was cut short is made again on resume.
        self._last = log.evaluations[-1]["frames"] if log.evaluations else -1

    @property
    def due(self) -> float:
        per_phase = self._plan.evaluation.evaluations_per_phase
        if not per_phase or self._last >= self._plan.schedule.total_frames:
            return math.inf
        return self._plan.schedule.next_evaluation(self._last, per_phase) if self._last >= 0 else 0

    @property
    def initial_is_pending(self) -> bool:
        """Whether the evaluation at frame 0 has been started, and is not in the log yet."""
        return self._last == 0 and not self._log.evaluations

    @property
    def is_playing(self) -> bool:
        return bool(self._under_way and not self._under_way[1].done())

    @property
    def is_done(self) -> bool:
        return bool(self._under_way and self._under_way[1].done())

    def redo_interrupted(self, frames: int) -> None:
        """Plays the kept policy of each phase's end that a stop left without its evaluation."""
        for point in points.kept(self._plan.folder):
            if self.due <= point.frames < frames:
                policy = {"policy": self._copy.named_variables}
                checkpoints.load(point.variables, policy, as_played=True)
                self._start(point.frames)
                self.finish()
                self._log.put_in_order()

    def start(self, played: Mapping[str, tf.Variable], frames: int) -> None:
        own = self._copy.named_variables
        update_target_variables(list(own.values()), [played[name] for name in own])
        self._start(frames)

    def finish(self) -> None:
        """Waits for the evaluation that is under way, and logs it."""
        if self._under_way is not None:
            (frames, evaluation), self._under_way = self._under_way, None
            self._log.evaluation(frames, evaluation.result())
            self._log.release()

    def _start(self, frames: int) -> None:
        schedule = self._plan.schedule
        occasion = "boundary" if schedule.is_at_boundary(frames) else "ordinary"
        occasion = "last" if frames >= schedule.total_frames else occasion
        self._log.hold()
        self._under_way, self._last = (frames, self._evaluator.start(frames, occasion)), frames
