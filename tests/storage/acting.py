"""What a stored run does with fixed observations. The release that made it recorded the same."""

from pathlib import Path

import numpy as np

from scalable_agent_v2 import load_policy
from scalable_agent_v2.environments.tasks import EnvironmentOptions, find_task
from scalable_agent_v2.storage.folder import RunFolder

STEPS = 12


def behaviour_of(run):
    """Returns each task's actions and the policy's parameters, on the steps of random play."""
    found = {}
    for name in RunFolder(Path(run)).read_spec().tasks:
        task, policy = find_task(name), load_policy(run, name, seed=3)
        environment = task.adapter.make(task, EnvironmentOptions())
        environment.action_space.seed(0)
        (observation, _), reward = environment.reset(seed=0), 0.0
        own = found[name] = {"actions": [], "parameters": []}
        for _ in range(STEPS):
            own["actions"].append(np.asarray(policy.act(observation, reward)).tolist())
            own["parameters"].append([float(f"{x:.6g}") for x in policy.parameters])
            observation, reward, *ends, _ = environment.step(environment.action_space.sample())
            if any(ends):
                (observation, _), reward = environment.reset(), 0.0
                policy.reset()
    return found
