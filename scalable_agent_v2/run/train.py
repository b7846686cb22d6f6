"""`train`: plans a run, starts TensorFlow, and hands over to the run loop."""

import contextlib
import errno
import logging
import shlex
from collections.abc import Iterator
from typing import Any

from scalable_agent_v2.cluster.layout import this_host
from scalable_agent_v2.environments.spaces import TaskSpec
from scalable_agent_v2.errors import ConfigError, DiskError
from scalable_agent_v2.report import write_report
from scalable_agent_v2.report.ownership import page_in
from scalable_agent_v2.resolve.experiment import Experiment, start_tensorflow
from scalable_agent_v2.resolve.plans import make_plan
from scalable_agent_v2.run import costs, display
from scalable_agent_v2.run.callback import Callback, Listener
from scalable_agent_v2.settings.config import FIELDS, Config, as_typed

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO)
_log = logging.getLogger(__name__)


def train(config: Config, callback: Callback | None = None) -> dict[str, Any]:
    """Trains, or goes on with the run in `config.logdir`. Returns what summary.json holds.

    `callback` gets each row of metrics.jsonl as it is logged. If it returns True, the run is saved
    and `train` returns. If it raises, the run is saved and `train` raises the same.

    Actor hosts, and the hosts of a job other than its chief, return an empty dict.

    Raises:
        ConfigError: the settings are wrong. Nothing has been changed.
        RunError: the run cannot go on. Its last checkpoint is whole.
        KeyboardInterrupt: Ctrl-C or SIGTERM stopped the run, after it was saved.
    """
    if not (callback is None or callable(callback)):
        raise ConfigError(f"callback is {callback!r}; give a function that takes a row.")
    if config.job_name == "actor":
        _act_for_a_learner(config)
        return {}
    plan, listener = make_plan(config), Listener(callback)
    folder, is_chief = plan.folder, this_host(plan.cluster.strategy).number == 0
    with folder.locked() if is_chief else contextlib.nullcontext():
        introduce(plan)
        if is_chief and folder.is_of_other_source():
            _log.warning(
                "This package's source has changed since %s was trained, and its weights and "
                "results are kept. For a run of today's source alone, choose another --logdir.",
                folder.path,
            )
        if folder.is_finished(plan.config.total_environment_frames):
            print("This run is finished. A higher --total_environment_frames extends it.")
            summary = {x: plan.record[x] for x in ("method", "told")} | folder.read_summary()
            summary["logdir"] = str(folder.path)
        else:
            summary = _run(plan, listener)
    if listener.error:
        raise listener.error
    if not is_chief:
        return {}
    display.show_summary(summary)
    if summary["finished"]:
        page = page_in(folder.path)
        if not page.exists() or page.stat().st_mtime_ns < folder.summary.stat().st_mtime_ns:
            write_report(folder.path, page_only=True)
        print(f"Report: {page}", flush=True)
    return summary


def dry_run(config: Config) -> None:
    """Says what `train` would do, and writes nothing."""
    introduce(plan := make_plan(config))
    print(costs.describe(plan))


def introduce(plan: Experiment) -> None:
    """Prints the run's settings as a shell takes them, and then its method."""
    lines: dict[str, list[str]] = {}
    for name, value in plan.config.changed(method=None).given().items():
        group, flag = FIELDS[name].metadata["group"], f"--{name}={shlex.quote(as_typed(value))}"
        own = lines.setdefault(group, [f"{group}:"])
        own[-1:] = [f"{own[-1]} {flag}"] if len(own[-1] + flag) < 100 else [own[-1], f"  {flag}"]
    print("\n".join(line for own in lines.values() for line in own))
    method = shlex.quote(f"--method={plan.config.method}")
    print(f"Method: {method}\n  It is told: {plan.record['told']}.", flush=True)
    for name, task in plan.spec.tasks.items():
        for line in _changes_to(task):
            print(f"Task {name}: {line}.", flush=True)


def _changes_to(task: TaskSpec) -> Iterator[str]:
    if task.reward_scale != 1:
        yield f"its rewards are multiplied by {task.reward_scale:g} for learning"
    for leaf in (leaf for leaf in task.leaves if leaf.factors):
        factors = ", ".join(f"{x:g}" for x in sorted({*leaf.factors}))
        shifted = f", and {count} are shifted" if (count := sum(map(bool, leaf.shifts))) else ""
        yield f"its numbers are in other units, so they are multiplied by {factors}{shifted}"
    if task.attributes:
        yield (
            f"{', '.join(task.attributes)} set after its constructor, which takes no such "
            "argument. Whatever the constructor derived from the old value stays"
        )


def _run(plan: Experiment, listener: Listener) -> dict[str, Any]:
    start_tensorflow(plan.config)
    from scalable_agent_v2.run.loop import run  # Wrong settings are refused before this wait.

    try:
        return run(plan, listener)
    except OSError as error:
        if error.errno not in _OF_THE_DISK:
            raise
        raise DiskError(error.filename or plan.folder.path, error.strerror) from None


def _act_for_a_learner(config: Config) -> None:
    if not config.has_actor_hosts:
        raise ConfigError("--job_name=actor needs --task=N, a number of its own from 0 on.")
    start_tensorflow(config)
    from scalable_agent_v2.run.actor_host import serve_learner

    serve_learner(config)
