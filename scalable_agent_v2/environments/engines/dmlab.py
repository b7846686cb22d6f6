"""DeepMind Lab, with the nine actions of the IMPALA paper."""

import contextlib
import functools
import hashlib
import importlib
import os
import shutil
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import platformdirs

from scalable_agent_v2.environments import dmlab30
from scalable_agent_v2.environments.batches import Batch
from scalable_agent_v2.environments.scratch import use_scratch_folder
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.errors import ConfigError

try:
    deepmind_lab = importlib.import_module("deepmind_lab")
except ImportError as error:
    raise ConfigError(
        f"DeepMind Lab does not load: {error}. It needs Python 3.11, and: "
        "pip install dm-env 'setuptools<81'."
    ) from None

MAX_CACHE_BYTES = 2**30  # About 20,000 maps.
_WRITES_BETWEEN_PRUNINGS = 100
_WITH_IMAGES = ("psychlab_continuous_recognition", "psychlab_arbitrary_visuomotor_mapping")

_LOOK, _STRAFE, _MOVE, _FIRE = np.eye(7, dtype=np.intc)[[0, 2, 3, 4]]
_TURN = 20 * _LOOK
ACTIONS = (_MOVE, -_MOVE, -_STRAFE, _STRAFE, -_TURN, _TURN, _MOVE - _TURN, _MOVE + _TURN, _FIRE)


def make(task: Task, options: EnvironmentOptions, render: bool = False) -> gymnasium.Env[Any, Any]:
    use_scratch_folder()
    return DeepMindLab(task, options)


def validate(task: Task, options: EnvironmentOptions, batch: Batch) -> None:
    """Two levels read their images only at a reset."""
    if task.level in _WITH_IMAGES:
        try:
            batch.reset([0])
        except RuntimeError:
            raise ConfigError(
                "it cannot read its images. Give their folder as --dataset_path."
            ) from None


class LevelCache:
    """Keeps compiled maps, which take seconds to make. Processes may share its folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._writes = folder, 0
        folder.mkdir(parents=True, exist_ok=True)

    def fetch(self, key: str, pk3_path: str) -> bool:
        """An empty map would end the engine's process, so it counts as missing."""
        try:
            if content := self._path(key).read_bytes():
                Path(pk3_path).write_bytes(content)
                os.utime(self._path(key))
        except FileNotFoundError:
            return False
        return bool(content)

    def write(self, key: str, pk3_path: str) -> None:
        partial = self._path(key).with_suffix(f".{os.getpid()}.partial")
        shutil.copyfile(pk3_path, partial)
        partial.replace(self._path(key))
        if self._writes % _WRITES_BETWEEN_PRUNINGS == 0:
            self._prune()
        self._writes += 1

    def _prune(self) -> None:
        """Removes the maps that were used longest ago, and none of the folder's other files."""
        with contextlib.suppress(FileNotFoundError):  # Another process is pruning.
            maps = [(path.stat(), path) for path in self._folder.glob("[0-9a-f]" * 64)]
            total = 0
            for status, path in sorted(maps, key=lambda each: -each[0].st_mtime_ns):
                if (total := total + status.st_size) > MAX_CACHE_BYTES:
                    path.unlink()

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode()).hexdigest()


class DeepMindLab(gymnasium.Env[dict[str, Any], Any]):
    """The engine gives no last frame, so its time limit counts as an ending."""

    def __init__(self, task: Task, options: EnvironmentOptions) -> None:
        width, height = options.width or 96, options.height or 72
        if width % 4:
            raise ConfigError(f"--width is {width}; DeepMind Lab needs a multiple of 4.")
        settings = {"width": width, "height": height, "logLevel": "WARN"}
        settings["datasetPath"] = options.dataset_path or ""
        level = task.level
        if options.held_out or level.endswith("_test"):
            settings |= {"allowHoldOutLevels": "true", "mixerSeed": 0x600D5EED}
            level = dmlab30.held_out_level(level) if level in dmlab30.SCORES else level
        for key, value in task.kwargs.items():
            settings[key] = str(value).lower() if isinstance(value, bool) else value
        cache = options.level_cache_path or platformdirs.user_cache_path("scalable_agent_v2/levels")
        start = functools.partial(
            deepmind_lab.Lab,
            f"contributed/dmlab30/{level}" if level in dmlab30.ALL_LEVELS else level,
            config={key: str(value) for key, value in settings.items()},
            level_cache=LevelCache(Path(cache)),
        )
        try:
            self._lab = start(["RGB_INTERLEAVED", "INSTR"])
        except (ValueError, RuntimeError) as error:
            if "INSTR" not in str(error):
                raise
            self._lab = start(["RGB_INTERLEAVED"])  # This level gives no instructions.
        self._repeats = options.num_action_repeats
        self.observation_space = gymnasium.spaces.Dict(
            frame=gymnasium.spaces.Box(0, 255, (height, width, 3), np.uint8),
            instruction=gymnasium.spaces.Text(128, min_length=0),
        )
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._lab.reset(seed=int(self.np_random.integers(2**31)))
        self._observe()
        return self._observation, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = self._lab.step(ACTIONS[action], num_steps=self._repeats)
        if running := self._lab.is_running():
            self._observe()
        return self._observation, reward, not running, False, {}

    def render(self) -> Any:
        return self._observation["frame"]

    def close(self) -> None:
        self._lab.close()

    def _observe(self) -> None:
        seen = self._lab.observations()
        self._observation = {"frame": seen["RGB_INTERLEAVED"], "instruction": seen.get("INSTR", "")}
