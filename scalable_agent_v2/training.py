"""`train`: plans a run, starts TensorFlow, and hands over to the run loop."""

from typing import Any

from scalable_agent_v2 import display, runtime
from scalable_agent_v2.config import Config
from scalable_agent_v2.planning import make_plan


def train(config: Config) -> dict[str, Any]:
    """Trains, or goes on with the run in `config.logdir`. Returns what summary.json holds.

    Raises:
        ConfigError: the settings are wrong. Nothing has been changed.
        RunError: the run cannot go on. Its last checkpoint is whole.
        KeyboardInterrupt: Ctrl-C or SIGTERM stopped the run, after it was saved.
    """
    plan = make_plan(config)
    with plan.folder.locked():
        display.show_settings(plan.config)
        runtime.start_tensorflow_for(plan.config)
        from scalable_agent_v2.run_loop import run  # Wrong settings are refused before this wait.

        summary = run(plan)
    display.show_summary(summary)
    print(f"Report: {plan.folder.path / 'report.html'}", flush=True)
    return summary
