"""Plays a fixed number of episodes of every task with the sampled policy."""

import logging
import queue
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2 import presets, runtime
from scalable_agent_v2.environments.host import Assignment
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.worker import Worker, close_all
from scalable_agent_v2.planning import Plan
from scalable_agent_v2.stepping import GraphEnvironments, step_signature
from scalable_agent_v2.structs import Episode, Policy, StepOutput

_MAX_WORKERS = 8
_MAX_ENVIRONMENTS = {"dmlab": 1, "doom": 4, "atari": 8}  # In one worker. Others have 32.
_EVALUATION_STREAM = 2**31  # Keeps these seeds apart from the actors'.
_log = logging.getLogger(__name__)


class Evaluator:
    """Has environments of its own, so nothing that it plays reaches the learner or the replay."""

    def __init__(self, plan: Plan, stop: threading.Event, options: EnvironmentOptions) -> None:
        self._plan, self._options, self._stop = plan, options, stop
        count = min(len(plan.tasks), runtime.usable_cores(), _MAX_WORKERS)
        timeout = plan.config.environment_timeout_seconds
        self._workers = [Worker(f"evaluator {i}", timeout, stop) for i in range(count)]
        self._players: queue.SimpleQueue[_Player] = queue.SimpleQueue()
        self._warned: set[str] = set()

    def evaluate(self, policy: Policy, frames: int, *, final: bool) -> Mapping[str, list[Episode]]:
        if self._players.empty():
            for worker in self._workers:
                self._players.put(_Player(policy, worker, step_signature(self._plan.spec, None)))
        with ThreadPoolExecutor(len(self._workers), "evaluator") as pool:
            futures = {
                name: pool.submit(self._play, task, [frames, index], final)
                for index, (name, task) in enumerate(self._plan.tasks.items())
            }
            try:
                return {name: future.result() for name, future in futures.items()}
            except BaseException:
                self._stop.set()  # Or the other tasks would be played to their end first.
                raise

    def close(self) -> None:
        close_all(self._workers)

    def _play(self, task: Task, stream: list[int], final: bool) -> list[Episode]:
        config = self._plan.config
        wanted = config.test_num_episodes if final else config.evaluation_episodes
        wanted = wanted or presets.default_episodes(task.name, task.family, final=final)
        if final:
            wanted = max(wanted, 0 if config.test_num_episodes else config.evaluation_episodes or 0)
        # Each environment owes a fixed number: taking the first to finish would favour short ones.
        size = min(wanted, _MAX_ENVIRONMENTS.get(task.family, 32))
        owed = np.array([len(share) for share in np.array_split(np.arange(wanted), size)])
        episodes: list[Episode] = []
        player = self._players.get()
        try:
            while len(owed := owed[owed > 0]):  # Repeats only for environments that were cut.
                seed = [config.seed, _EVALUATION_STREAM, *stream, len(episodes)]
                work = Assignment([task] * len(owed), seed, owed.tolist(), config.max_episode_frames)
                player.worker.reset(self._plan.spec, self._options, work)
                played = player.play(work)
                owed -= np.bincount([each.environment for each in played], minlength=len(owed))
                episodes += played
        finally:
            self._players.put(player)
        if any(episode.capped for episode in episodes) and task.name not in self._warned:
            self._warned.add(task.name)
            _log.warning(
                "Evaluation of %s cut episodes at the cap, --max_episode_frames=%d, "
                "and counts their returns up to there.",
                *(task.name, config.max_episode_frames),
            )
        return episodes


class _Player:
    """Runs a policy in one worker, with the loop inside the graph."""

    def __init__(self, policy: Policy, worker: Worker, signature: StepOutput) -> None:
        self.worker, self._policy = worker, policy
        self._environments = GraphEnvironments(worker, signature)
        state = tf.nest.map_structure(
            lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), policy.initial_state(1)
        )
        self._invariants = [tf.nest.map_structure(lambda s: s.shape, x) for x in (signature, state)]
        self._run = tf.function(self._loop, autograph=False).get_concrete_function(
            signature, state, tf.TensorSpec([2], tf.int32)
        )

    def play(self, work: Assignment) -> list[Episode]:
        seed = np.random.default_rng(list(work.seed)).integers(2**30, size=2, dtype=np.int32)
        self._run(self._environments.current(), self._policy.initial_state(len(work.tasks)), seed)
        return self._environments.collect()

    def _loop(self, step: StepOutput, state: Any, seed: tf.Tensor) -> tf.Tensor:
        def act(_: tf.Tensor, seed: tf.Tensor, step: StepOutput, state: Any) -> Any:
            output, state = self._policy.act(step, state, seed)
            step = self._environments.step(output.action)
            return tf.reduce_any(step.is_first | True), seed + [0, 1], step, state

        raise NotImplementedError
