"""Chooses where a run's environments are stepped: in workers, or inside a graph."""

import threading
from collections.abc import Iterable

from scalable_agent_v2.acting.stages import Script, Stage, WorkerStage
from scalable_agent_v2.backend import devices
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.plan import Plan


def step_in_graph(tasks: Iterable[Task]) -> bool:
    return {task.family for task in tasks} == {"gymnax"} and not devices.gpus()


def make_stage(
    plan: Plan, options: EnvironmentOptions, script: Script, stop: threading.Event
) -> Stage:
    trained = filter(None, (*plan.schedule.tasks, plan.schedule.probe_task))
    if step_in_graph(plan.tasks[name] for name in trained):
        from scalable_agent_v2.acting.gymnax_stage import GymnaxStage  # It loads JAX.

        return GymnaxStage(plan, options, script)
    return WorkerStage(plan, options, script, stop)
