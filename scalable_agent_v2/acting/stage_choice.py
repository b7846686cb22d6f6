"""Chooses where a run's environments are stepped during training."""

import threading

from scalable_agent_v2.acting.stages import Script, Stage, WorkerStage
from scalable_agent_v2.backend import devices
from scalable_agent_v2.environments.tasks import EnvironmentOptions
from scalable_agent_v2.plan import Plan


def make_stage(
    plan: Plan, options: EnvironmentOptions, script: Script, stop: threading.Event
) -> Stage:
    families = {plan.tasks[name].family for name in plan.schedule.tasks}
    families |= {plan.tasks[name].family for name in [plan.schedule.probe_task] if name}
    if families == {"gymnax"} and not devices.gpus():
        from scalable_agent_v2.acting.gymnax_stage import GymnaxStage  # It loads JAX.

        return GymnaxStage(plan, options, script)
    return WorkerStage(plan, options, script, stop)
