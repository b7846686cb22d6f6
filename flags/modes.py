"""Runs the chosen mode. Only that is imported, so that a report never waits for TensorFlow."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.settings.config import Config

from .definitions import Command, parse


def print_warnings() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    logging.getLogger("scalable_agent_v2").addHandler(handler)
    logging.getLogger("scalable_agent_v2").propagate = False


def run(arguments: Sequence[str]) -> None:
    if {"-h", "--help", "--helpshort", "--helpfull"} & {each.lower() for each in arguments}:
        from .help import help_text  # The defaults' module loads Gymnasium.

        print(help_text())
    else:
        _run(*parse(arguments))


def read_flag_file(name: str) -> dict[str, Any]:
    """For a study that includes one. It may say --mode=train, as a run's own file does."""
    command, config = parse([f"--flagfile={name}"])
    if command != Command():
        raise ConfigError(f"{name} has flags such as --mode, which belong on the command line.")
    return config.given()


def _run(command: Command, config: Config) -> None:
    if command.mode == "train":
        from scalable_agent_v2.run.train import dry_run, train

        dry_run(config) if command.dry_run else train(config)
    elif command.mode == "test":
        from scalable_agent_v2.trained.test_mode import evaluate_run

        evaluate_run(config, video=bool(command.video))
    elif command.mode == "export":
        from scalable_agent_v2.trained.export import export_policy

        print(f"SavedModel: {export_policy(config, command.export_path)}")
    elif command.mode == "benchmark":
        from scalable_agent_v2.machine.ceiling import benchmark

        benchmark(config, command.benchmark_seconds or 20)
    elif command.mode == "check":
        from scalable_agent_v2.machine.check import check

        check(config)
    elif command.mode == "report":
        from scalable_agent_v2.report import write_report

        if unused := set(config.given()) - {"logdir"}:
            raise ConfigError(
                f"--{unused.pop()} would have no effect. A report needs --logdir alone."
            )
        write_report(Path(config.logdir or "runs"), aloud=True)
    else:
        from scalable_agent_v2.study import run_study

        run_study(
            command.study,
            config,
            seeds=command.seeds,
            conditions=command.conditions,
            shard=command.study_shard or (0, 1),
            parallel_runs=command.parallel_runs,
            stored_rows=command.stored_rows is not False,
            dry_run=bool(command.dry_run),
            read_flags=read_flag_file,
        )
