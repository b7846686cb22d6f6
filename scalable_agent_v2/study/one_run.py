"""The program of one run of a study. Its settings come as a line of JSON on standard input."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from scalable_agent_v2.backend import startup
from scalable_agent_v2.errors import ConfigError, RunError
from scalable_agent_v2.run.train import train
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.storage.folder import RunFolder


def _stop_with_parent() -> None:
    os.read(0, 1)  # Returns when the study closes the pipe, or dies.
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    startup.spare_keras_extras()
    config = Config(**json.loads(sys.stdin.readline()))
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    folder = RunFolder(Path(config.logdir))
    try:
        with folder.in_turn():  # A killed study's run may also still be saving.
            if not folder.is_finished():
                train(config)
    except (ConfigError, RunError, OSError, KeyboardInterrupt) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
