"""A strict stand-in for DeepMind Lab's Python module. It refuses whatever the engine refuses."""

import tempfile
from pathlib import Path

import numpy as np

_SETTINGS = {"width", "height", "datasetPath", "logLevel", "allowHoldOutLevels", "mixerSeed"}


class Lab:
    def __init__(self, level, observations, config, renderer="software", level_cache=None):
        assert level.startswith("contributed/dmlab30/"), level
        assert type(observations) is list and set(observations) <= {"RGB_INTERLEAVED", "INSTR"}
        assert set(config) <= _SETTINGS and all(type(value) is str for value in config.values())
        self.is_held_out = config.get("allowHoldOutLevels") == "true"
        assert self.is_held_out == (config.get("mixerSeed") == str(0x600D5EED))
        assert not level.endswith("_train" if self.is_held_out else "_test"), level
        self.shape, self.frames_left = (int(config["height"]), int(config["width"]), 3), 0
        with tempfile.TemporaryDirectory() as folder:
            map_file = Path(folder, "map.pk3")
            if not level_cache.fetch(level, str(map_file)):
                map_file.write_text(level)
                level_cache.write(level, str(map_file))
            assert map_file.read_text() == level

    def reset(self, episode=-1, seed=None):
        assert episode == -1 and type(seed) is int and 0 <= seed < 2**31
        self.frames_left = 20

    def is_running(self):
        return self.frames_left > 0

    def step(self, action, num_steps=1):
        assert self.is_running()
        assert action.dtype == np.intc and action.shape == (7,) and action.flags.c_contiguous
        self.frames_left -= num_steps
        return 2.0 if self.is_held_out else 1.0

    def observations(self):
        assert self.is_running()
        return {"RGB_INTERLEAVED": np.zeros(self.shape, np.uint8), "INSTR": "pick the red hat"}

    def close(self):
        self.frames_left = 0
