"""Studies: conditions × seeds, one process a run, and a report at the end."""

from scalable_agent_v2.study.runner import run_study

__all__ = ["run_study"]
