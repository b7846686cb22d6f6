"""CPU time of the default run's training with each method.

Run it as: python -m benchmarks.method_costs [METHOD ...]

The methods take turns in one process, in the middle of a phase of Breakout.
"""

import contextlib
import sys
import tempfile
import threading
import time

import numpy as np
import psutil
from tabulate import tabulate

from scalable_agent_v2 import Config
from scalable_agent_v2.backend import startup
from scalable_agent_v2.methods.loading import BUILT_IN
from scalable_agent_v2.resolve.plans import make_plan

ROUNDS, UPDATES = 11, 10
TASKS = "minatar/breakout", "minatar/freeway", "minatar/space_invaders"


def cpu_seconds() -> float:
    return time.process_time() + sum(sum(x.cpu_times()[:2]) for x in psutil.Process().children())


def main() -> None:
    methods = "none", *(sys.argv[1:] or BUILT_IN)
    startup.start_tensorflow(parallel_ops=len(methods) + 4)
    from scalable_agent_v2.training.trainer import make_trainer

    runs = {}
    with contextlib.ExitStack() as stack:
        for method in methods:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            plan = make_plan(Config(tasks=TASKS, method=method, logdir=folder))
            policy = plan.make_policy()
            stack.callback((agent := make_trainer(plan, policy, threading.Event())).close)
            runs[method] = stack.enter_context(contextlib.closing(agent.train(0)))
            next(runs[method])
        costs: dict[str, list[float]] = {method: [] for method in methods}
        for method in methods * ROUNDS:
            for _ in range(2):  # What was under way when it last stopped has been paid for.
                next(runs[method])
            start = cpu_seconds()
            for _ in range(UPDATES):
                next(runs[method])
            costs[method].append(cpu_seconds() - start)
    # A shared machine's speed drifts, so each cost is first divided by its round's median.
    rounds = np.array(list(costs.values()))
    relative = np.median(rounds / np.median(rounds, axis=0), axis=1)
    rows = zip(methods, relative / relative[0], strict=True)
    print(tabulate(rows, ["method", "CPU time, over that of none"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
