"""The one loop of every agent: advance, log, evaluate, save."""

import collections
import contextlib
import dataclasses
import json
import threading
import time
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from dynamic_batching.library import load_ops
from scalable_agent_v2.acting.evaluation import first_observations
from scalable_agent_v2.backend import devices
from scalable_agent_v2.backend.signals import StopRequest, stop_on_signals
from scalable_agent_v2.cluster import hardware
from scalable_agent_v2.cluster.hosts import Hosts, Order
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.workers import graph
from scalable_agent_v2.errors import ConfigError, MethodError, RunError, Stopped, TaskError
from scalable_agent_v2.methods import PolicyExtension
from scalable_agent_v2.networks import PolicyNetwork, optimizers
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.report import measures
from scalable_agent_v2.run import states
from scalable_agent_v2.run.callback import Listener
from scalable_agent_v2.run.display import ProgressDisplay
from scalable_agent_v2.run.evaluations import Evaluations
from scalable_agent_v2.storage import checkpoints, points
from scalable_agent_v2.storage.checkpoints import Moment
from scalable_agent_v2.storage.folder import FORMAT, write_json
from scalable_agent_v2.storage.log import RunLog
from scalable_agent_v2.structs import AVERAGE, Episode, Progress
from scalable_agent_v2.training.trainer import Trainer, make_trainer

_SECONDS_BETWEEN_ROWS = 2.0


def run(plan: Plan, listener: Listener) -> dict[str, Any]:
    """Trains to the plan's end, and returns the summary. The chief holds the folder's lock."""
    hosts = Hosts(plan.cluster)
    plan = _with_chiefs_statistics(plan, hosts)
    if plan.agent.has_actors and not plan.cluster.has_actor_hosts:
        load_ops()  # These may have to compile, which Ctrl-C should simply cut short.
    graph.load_ops()
    keras.utils.set_random_seed(plan.acting.seed)
    with tf.device(devices.for_acting()):
        policy = plan.make_policy()
    states.load_first_weights(plan, policy)
    with (
        stop_on_signals() as stop,
        devices.deterministic_ops(plan.acting.deterministic),
        hosts.failures_explained(),
        contextlib.ExitStack() as resources,
    ):
        # Among many hosts, none may break off alone: they stop together, between updates.
        own_stop = stop if hosts.count == 1 else threading.Event()
        try:
            trainer = make_trainer(plan, policy, own_stop)
        except MethodError as error:  # It was found by tracing, before anything is written.
            raise ConfigError(str(error)) from error.__cause__
        resources.callback(trainer.close)
        if hosts.number > 0:
            return _follow(plan, policy, trainer, hosts, stop)
        loop = _Loop(plan, policy, trainer, hosts, stop, listener, resources)
        try:
            loop.run()
        except (Stopped, TaskError) as error:
            if isinstance(error, TaskError) and hosts.count > 1:
                raise  # The others may be in the middle of an update.
            loop.save()  # Neither error leaves an update half done.
            hosts.agree(Order.STOP, stop)
            loop.summarize(is_finished=False)
            if isinstance(error, TaskError):
                raise
            with contextlib.suppress(OSError):  # The terminal may be what has gone.
                print(f"Saved at frame {loop.frames:,}. The same command goes on from there.")
            raise Stopped(stop.signal_number) from None
        hosts.agree(Order.FINISH, stop)
        summary = loop.summarize(is_finished=loop.frames >= plan.schedule.total_frames)
    if stop.is_set():  # The signal came after training had ended, so only the report is skipped.
        raise Stopped(stop.signal_number)
    return summary


def _with_chiefs_statistics(plan: Plan, hosts: Hosts) -> Plan:
    """Each host has measured the tasks itself, and an environment may ignore its seed."""
    if hosts.count == 1:
        return plan
    spec = json.loads(hosts.chiefs(json.dumps(dataclasses.asdict(plan.spec))))
    return dataclasses.replace(plan, spec=SharedSpec.from_json(spec))


def _follow(
    plan: Plan, policy: PolicyNetwork, trainer: Trainer, hosts: Hosts, stop: StopRequest
) -> dict[str, Any]:
    """The loop of every host but the chief."""
    items = {"policy": policy.named_variables, **trainer.state}
    moment = states.restore(
        plan, items, hosts, hardware.announce(plan.cluster, plan.network, plan.spec)
    )
    with contextlib.closing(trainer.train(moment.frames)) as steps:
        while (order := hosts.agree(Order.NONE, stop)) != Order.FINISH:
            if order == Order.STOP:
                raise Stopped(stop.signal_number)
            if order == Order.TRAIN:
                next(steps)
            elif order == Order.KEEP:
                states.keep_state(plan.folder, trainer, hosts)
            else:
                with trainer.saving():
                    hosts.wait()  # Every share of the replay is on its disk,
                    hosts.wait()  # and now the checkpoint is too.
    return {}


class _Loop:
    def __init__(
        self,
        plan: Plan,
        policy: PolicyNetwork,
        trainer: Trainer,
        hosts: Hosts,
        stop: StopRequest,
        listener: Listener,
        resources: contextlib.ExitStack,
    ) -> None:
        self._plan, self._policy, self._trainer, self._hosts = plan, policy, trainer, hosts
        self._stop, self._listener = stop, listener
        self._items = {"policy": policy.named_variables, **trainer.state}
        self._played = {**policy.named_variables, **self._items.get(AVERAGE, {})}
        self._hardware = hardware.announce(plan.cluster, plan.network, plan.spec)
        self._last_row = self._last_save = states.restore(plan, self._items, hosts, self._hardware)
        self.frames, seconds = self._last_save
        self._saved_frames = max(plan.folder.saved_frames(), default=None)
        self._log = RunLog(plan.folder, self.frames, self._pass_on)
        resources.callback(self._log.close)
        if self.frames:
            print(f"Going on from frame {self.frames:,}.", flush=True)
        self._evaluations = Evaluations(plan, self._log, stop)
        resources.callback(self._evaluations.close)
        self._display = ProgressDisplay(plan.schedule, self.frames, stop)
        self._origin = time.monotonic() - seconds
        self._episodes: list[Episode] = []
        self._metrics: dict[str, Any] = {}
        self._seconds_spent: collections.Counter[str] = collections.Counter()

    @property
    def now(self) -> Moment:
        return Moment(self.frames, time.monotonic() - self._origin)

    def run(self) -> None:
        """Returns at the run's end, or when the listener has asked for it."""
        with (
            contextlib.closing(self._display),
            contextlib.closing(self._trainer.train(self.frames)) as steps,
            _numerical_errors_explained(),
        ):
            try:
                if self.frames and self._saved_frames is None:
                    self.save()  # A branch then no longer needs its parent.
                self._evaluations.redo_interrupted(self.frames)
                if self._has_yet_to_keep():
                    self._keep()
                self._advance_to_the_end(steps)
            except Stopped:
                self._finish_evaluation()  # Its failure may be the cause.
                raise
            self._finish_evaluation()
        self.save()

    def _advance_to_the_end(self, steps: Iterator[Progress]) -> None:
        plan, evaluations = self._plan, self._evaluations
        while True:
            if self.frames >= evaluations.due:
                self._start_evaluation()
            if self.frames >= plan.schedule.total_frames or self._listener.wants_to_stop:
                return
            if self._stop.is_set():
                raise Stopped
            # A checkpoint must wait for an evaluation. Training goes on meanwhile, for a while.
            patience = plan.checkpoints.checkpoint_seconds * (2 if evaluations.is_playing else 1)
            if self._since(self._last_save) >= patience:
                self._finish_evaluation()
                self.save()
            self._hosts.agree(Order.TRAIN, self._stop)
            progress = next(steps)
            self.frames += progress.frames
            self._episodes += progress.episodes
            self._metrics |= progress.metrics
            if self._plan.schedule.boundary_before(self.frames) > self.frames - progress.frames:
                self._keep()
            if evaluations.is_done:
                self._finish_evaluation()
            if self._last_row.frames == 0 or self._since(self._last_row) >= _SECONDS_BETWEEN_ROWS:
                self._log_training()

    def _since(self, moment: Moment) -> float:
        return self.now.seconds - moment.seconds

    def save(self) -> None:
        # The evaluation at frame 0 cannot be repeated later, so without it the run begins anew.
        if self._evaluations.initial_is_pending:
            self.frames = 0
            return
        self._log_training()
        if self._saved_frames != self.frames:
            with self._timed("checkpoints"):
                self._log.sync()
                self._hosts.agree(Order.SAVE, self._stop)
                with self._trainer.saving():
                    self._hosts.wait()
                    checkpoints.save(self._plan.folder, self._items, self.now)
                    self._hosts.wait()
            self._saved_frames, self._last_save = self.frames, self.now

    def summarize(self, *, is_finished: bool) -> dict[str, Any]:
        plan, seconds = self._plan, self.now.seconds
        self._log.sync()
        of_methods = sum(
            each.shape.num_elements() for each in self._trainer.learner.trained.of_methods
        )
        summary = {
            "format": FORMAT,
            **{name: plan.record[name] for name in ("agent", "method", "told")},
            **self._hardware,
            "frames": self.frames,
            "seconds": round(seconds, 3),
            "frames_per_second": round(self.frames / max(seconds, 1e-3), 1),
            "parameters": self._policy.num_parameters() + of_methods,
            "state_bytes": plan.folder.state_bytes(),
            "finished": is_finished,
            "logdir": str(plan.folder.path),
            "seconds_spent": {k: round(v, 3) for k, v in self._seconds_spent.items()},
            **measures.summarize(plan.folder.read_rows(), plan.schedule),
        }
        if is_finished and (notes := self._notes_of_extensions()):
            summary["notes"] = notes
        write_json(plan.folder.summary, summary)
        return summary

    def _notes_of_extensions(self) -> list[str]:
        extensions = self._policy.extensions.values()
        noting = [x for x in extensions if type(x).notes is not PolicyExtension.notes]
        observations = first_observations(self._plan, self.frames) if noting else {}
        return [note for extension in noting for note in extension.notes(observations)]

    def _has_yet_to_keep(self) -> bool:
        """A kill may have come between a phase's last checkpoint and its copy."""
        boundary = self._plan.schedule.boundary_before(self.frames)
        kept = [self._plan.branched_at, *(x.frames for x in points.kept(self._plan.folder))]
        return self._plan.schedule.is_at_boundary(self.frames) and max(kept) < boundary

    def _keep(self) -> None:
        if self._evaluations.initial_is_pending:
            self._finish_evaluation()
        if self._plan.checkpoints.keep == "policy":
            with self._timed("checkpoints"):
                states.keep_policy(self._plan.folder, self._played, self.now)
        elif self._plan.checkpoints.keep == "state":
            try:
                self._finish_evaluation()
            finally:  # A stop may cut that short, and this state will not come again.
                self.save()
                with self._timed("checkpoints"):
                    self._hosts.agree(Order.KEEP, self._stop)
                    states.keep_state(self._plan.folder, self._trainer, self._hosts)

    def _start_evaluation(self) -> None:
        self._finish_evaluation()
        self._log_training()
        if is_last := self.frames >= self._plan.schedule.total_frames:
            self.save()  # So that no final result is ever ahead of its checkpoint.
        self._evaluations.start(self._played, self.frames)
        if is_last:
            self._finish_evaluation()

    def _finish_evaluation(self) -> None:
        with self._timed("evaluation"):
            self._evaluations.finish()

    def _log_training(self) -> None:
        before, now = self._last_row, self.now
        if now.frames == before.frames:
            return
        with self._timed("logging"):
            metrics = {name: float(value) for name, value in self._metrics.items()}
            metrics["frames_per_second"] = (now.frames - before.frames) / (
                now.seconds - before.seconds
            )
            shares = self._trainer.replay_shares()
            self._display.show(self._log.training(*now, metrics, self._episodes, shares))
        self._last_row, self._episodes, self._metrics = now, [], {}

    def _pass_on(self, row: dict[str, Any]) -> None:
        if row["kind"] == "evaluation":  # Training's rows are shown before the log has them.
            self._display.show(row)
        self._listener.tell(row)

    @contextlib.contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._seconds_spent[activity] += time.monotonic() - start  # type: ignore[assignment]


@contextlib.contextmanager
def _numerical_errors_explained() -> Iterator[None]:
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if optimizers.NOT_FINITE not in error.message:
            raise
        raise RunError(
            f"{optimizers.NOT_FINITE}, so training stopped before it reached the weights. The last "
            "checkpoint is whole. Try a lower --learning_rate, or smaller rewards and observations."
        ) from None
