"""Which host of a job this process is. It needs no TensorFlow."""

import json
import os
from typing import NamedTuple

from scalable_agent_v2.errors import ConfigError


class Host(NamedTuple):
    number: int = 0  # The chief is 0.
    of: int = 1


def this_host(strategy: str) -> Host:
    if strategy != "multi_worker":
        return Host()
    try:
        if "TF_CONFIG" not in os.environ:
            return Host(int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_STEP_NUM_TASKS"]))
        described = json.loads(os.environ["TF_CONFIG"])
        jobs = described["cluster"]
        tasks = [(job, i) for job in ("chief", "worker") for i in range(len(jobs.get(job, ())))]
        own = described["task"]["type"], int(described["task"]["index"])
        return Host(tasks.index(own), len(tasks))
    except (KeyError, ValueError, TypeError, AttributeError):
        example = {
            "cluster": {"worker": ["a:2222", "b:2222"]},
            "task": {"type": "worker", "index": 0},
        }
        raise ConfigError(
            f"--strategy=multi_worker needs srun, or a TF_CONFIG such as {json.dumps(example)}."
        ) from None
