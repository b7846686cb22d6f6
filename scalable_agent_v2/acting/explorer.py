"""Lets an extension of the policy choose which task's head plays, during training."""

from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.networks import PolicyNetwork
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import PhaseSoFar, StepOutput


class Explorer:
    """Without such an extension it changes nothing, and its state and its phase are empty."""

    def __init__(self, plan: Plan, policy: PolicyNetwork) -> None:
        self._plan, self._heads = plan, policy.num_heads
        self._extension = next((x for x in policy.extensions.values() if x.explores()), None)

    def initial_state(self) -> Any:
        environments = self._plan.acting.environments_per_actor
        return self._extension.exploration_state(environments) if self._extension else ()

    def phase_at(self, frame: int) -> Any:
        if not self._extension:
            return ()
        schedule, tasks = self._plan.schedule, self._plan.spec.tasks
        start, end, (name, *_) = schedule.phase_at(min(frame, schedule.total_frames - 1))
        earlier = [tasks[x.tasks[0]].number for x in schedule.phases if x.start < start]
        is_earlier = np.isin(np.arange(self._heads), earlier)
        progress = np.float32((frame - start) / (end - start))
        return PhaseSoFar(np.int32(tasks[name].number), is_earlier, progress)

    def shown(self, step: StepOutput, state: Any, phase: Any) -> tuple[StepOutput, Any, Any]:
        """Returns the step that the policy sees, whether that names another task, and the state."""
        if not self._extension:
            return step, False, ()
        tasks, state = self._extension.exploring_tasks(step, state, phase)
        observation, place = list(step.observation), self._plan.spec.task_place or 0
        observation[place] = tf.reshape(tasks, observation[place].shape)
        is_borrowed = tf.reduce_any(tasks != phase.task)
        return step._replace(observation=tuple(observation)), is_borrowed, state
