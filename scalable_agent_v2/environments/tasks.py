"""Names of tasks, and the adapter that each name leads to."""

import dataclasses
import difflib
import importlib
import importlib.util
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from scalable_agent_v2.environments import dmlab30, suites
from scalable_agent_v2.environments.suites import SUITES
from scalable_agent_v2.errors import ConfigError, suggest
from scalable_agent_v2.settings.calls import Range, read_call

SCHEDULES = ("sequential", "simultaneous", "dmlab30")


@dataclasses.dataclass(frozen=True)
class EnvironmentOptions:
    """The run's settings that adapters need."""

    num_action_repeats: int = 1
    width: int | None = None
    height: int | None = None
    dataset_path: str | None = None
    level_cache_path: str | None = None
    shares_network: bool = False  # The run has other tasks too.
    shows_endings: bool = False  # An ending's last observation is a step, as a time limit's is.
    held_out: bool = False  # Test mode.
    drift_frames: int = 1
    offset_seed: int = 0  # Of the shifted tasks' offsets.
    former_rules: bool = False
    info_keys: tuple[str, ...] = ()
    worker_bytes: float = math.inf  # Above these, a worker drops the environments that it kept.


@dataclasses.dataclass(frozen=True)
class Task:
    name: str  # As in logs and reports.
    family: str  # The adapter: a module in `engines`.
    level: str  # The engine's own name for it.
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    factory: Callable[[], Any] | None = None
    registration: EnvSpec | None = None  # Of an id that a worker's own registry may lack.
    definition: str = ""  # What `name` stands for, if that is a short name.

    @property
    def adapter(self) -> Any:
        """A module with `make(task, options, render)`, or with `OwnBatch` if it steps many."""
        return importlib.import_module(f"scalable_agent_v2.environments.engines.{self.family}")

    @property
    def suite(self) -> str:
        """Whose presets it takes."""
        is_minatar = self.family == "gymnax" and self.level.lower().endswith("-minatar")
        return "minatar" if is_minatar else self.family

    @property
    def drifts(self) -> bool:
        return any(isinstance(value, Range) for value in self.kwargs.values())

    @property
    def engine(self) -> suites.Engine:
        return suites.ENGINES.get(self.family, suites.OF_GYM)


def find_task(
    typed: str,
    factories: Mapping[str, Callable[[], Any]] | None = None,
    definitions: Mapping[str, str] | None = None,
) -> Task:
    """Reads `name`, `name(key=value, ...)` or a short name, without starting any engine."""
    if factories and typed in factories:
        return Task(typed, "gym", typed, factory=factories[typed])
    for short, definition in (definitions or {}).items():
        if typed.lower() == short.lower():
            task = find_task(definition)
            return dataclasses.replace(task, name=short, definition=task.name)
    try:
        call = read_call(typed)
    except ValueError as error:
        raise ConfigError(f"Cannot read the task {typed!r}; {error}") from None
    name, family, level = _identify(call.name)
    registration = _registration(level) if family == "gym" else None
    return Task(str(call._replace(name=name)), family, level, call.arguments, None, registration)


def reward_scale_of(definition: str) -> float:
    """These two pay in hundreds, though random play may not find that out."""
    return 0.01 if definition in ("doom/basic", "doom/health_gathering") else 1.0


def require_engine(task: Task) -> None:
    engine = task.engine
    if importlib.util.find_spec(engine.module):
        return
    if task.family == "dmlab":
        raise ConfigError(
            f"{task.name} needs DeepMind Lab, which is not installed (see docs/suites.md). "
            "For an experiment that runs now, try --level_name=sequential."
        )
    raise ConfigError(
        f"{task.name} needs {engine.module}. Install it with: "
        f"pip install 'scalable-agent-v2[{engine.extra}]' (in a checkout: '.[{engine.extra}]')."
    )


def _registration(level: str) -> EnvSpec | None:
    found = gymnasium.registry.get(level)
    if found is None or str(found.entry_point).startswith("gymnasium."):
        return None
    if str(found.entry_point).startswith("__main__:"):  # A worker has another `__main__`.
        maker: Any = load_env_creator(str(found.entry_point))
        return dataclasses.replace(found, entry_point=maker)
    return found


def _identify(typed: str) -> tuple[str, str, str]:
    """Returns a task's tidy name, its family and its level."""
    prefix, _, level = (part.strip() for part in typed.partition("/"))
    family = prefix.lower()
    gym_ids = {name.lower(): name for name in gymnasium.registry}
    if ":" in typed and family != "gymnax":
        return typed, "gym", typed
    if family == "minatar" and re.search(r"-v\d$", level, flags=re.IGNORECASE):
        return typed, "gym", f"scalable_agent_v2.environments.engines.minatar_ids:MinAtar/{level}"
    if family in suites.ENGINES and level:
        return f"{family}/{(level := _tidy_level(family, level))}", family, level
    if typed.lower().startswith(("minigrid-", "babyai-")):
        return typed, "minigrid", typed
    if prefix == "ALE":
        return typed, "gym", f"ale_py:{typed}"
    if typed.lower() in dmlab30.ALL_LEVELS:
        return typed.lower(), "dmlab", typed.lower()
    if typed.lower() in gym_ids:
        return gym_ids[typed.lower()], "gym", gym_ids[typed.lower()]
    if typed.lower() in SUITES:
        hint = f"It is a suite: use --level_name=sequential --tasks={typed.lower()}."
        raise ConfigError(f"There is no task {typed!r}. {hint}")
    choices = [
        *SCHEDULES,
        *(f"minatar/{game}" for game in suites.MINATAR_GAMES),
        *(task for suite in SUITES.values() for task in suite),
        *gym_ids.values(),
    ]
    is_a_slip = difflib.get_close_matches(typed.lower(), [*choices, *SUITES], cutoff=0.9)
    is_level = re.fullmatch(r"[a-z0-9_]+(/\w+)*", typed) and not is_a_slip
    if is_level and importlib.util.find_spec("deepmind_lab"):
        return typed, "dmlab", typed  # The engine has many more levels than the suite.
    hint = _atari_hint(typed) or (
        f"{suggest(typed, [*choices, *dmlab30.ALL_LEVELS])} "
        "For a task that your own module registers: module:Id."
    )
    raise ConfigError(f"There is no task {typed!r}. {hint}")


def _tidy_level(family: str, level: str) -> str:
    if family == "metaworld":
        return re.sub(r"[\s_]+", "-", level.lower()).removesuffix("-v3")
    if family == "minihack":
        level = re.sub(r"^minihack-|-v0$", "", level, flags=re.IGNORECASE)
        return suites.MINIHACK_LEVELS.get(level.lower(), level)
    if family == "crossing":
        ids = {name.lower(): name for name in suites.CROSSINGS}
        if (bare := re.sub(r"^minigrid-|-v0$", "", level.lower())) not in ids:
            raise ConfigError(f"There is no crossing {level!r}. {suggest(level, ids.values())}")
        return ids[bare]
    if family == "shifted":
        ids = {name.lower(): name for name in gymnasium.registry}
        if level.lower() not in ids:
            raise ConfigError(f"Gymnasium has no task {level!r}. {suggest(level, ids.values())}")
        return ids[level.lower()]
    if family in ("minigrid", "dmlab", "envpool", "gymnax"):
        return level
    level = re.sub(r"[\s-]+", "_", level.lower())
    known = {"minatar": suites.MINATAR_GAMES, "doom": suites.DOOM_SCENARIOS}.get(family)
    if known and level not in known:
        typed, names = f"{family}/{level}", [f"{family}/{name}" for name in known]
        raise ConfigError(f"There is no task {typed!r}. {suggest(typed, names)}")
    return level


def _atari_hint(typed: str) -> str | None:
    """Gym's ids for Atari are v0 and v4, and most have one of these endings."""
    old_id = re.fullmatch(r"([A-Za-z]+?)(-ram)?(NoFrameskip|Deterministic)?-v([04])", typed)
    if old_id is None:
        return None
    game = re.sub(r"(?<=.)(?=[A-Z])", "_", old_id[1]).lower()
    is_game = False
    if importlib.util.find_spec("ale_py"):
        is_game = game in importlib.import_module("ale_py.roms").get_all_rom_ids()
    if not (is_game or old_id[2] or old_id[3]):
        return None
    return f"For that Atari game, with the usual preprocessing, give atari/{game}."
