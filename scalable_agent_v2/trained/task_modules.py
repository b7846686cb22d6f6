"""Finds each task's module, so that an exported function needs no state to hold it in."""

from pathlib import Path

from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.networks.routing import Routed
from scalable_agent_v2.resolve import inspection
from scalable_agent_v2.resolve.names import task_of
from scalable_agent_v2.resolve.plans import make_plan
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.structs import Policy

_STARTS = 5


def policies_by_task(policy: Policy, run: Config) -> dict[str, Policy]:
    if not isinstance(policy, Routed):
        return dict.fromkeys(RunFolder(Path(run.logdir)).read_spec().tasks, policy)
    plan, found = make_plan(run, learns=False), dict[str, Policy]()
    with inspection.looking(plan.config) as worker:
        for name in plan.spec.tasks:
            work = Assignment([task_of(plan.config, name)] * _STARTS, [plan.config.seed])
            worker().reset(plan.spec, plan.options, work)
            found[name] = policy.fixed_on(worker().output.observation)
    return found
