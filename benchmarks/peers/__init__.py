"""Other libraries, each installed from PyPI into a virtual environment of its own."""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import platformdirs

_TORCH = "torch==2.13.0"  # Installed first, or a peer would pick another.
_PACKAGES = {
    "sample_factory": ["sample-factory==2.1.1", "envpool==1.2.5", "minatar"],
    "stable_baselines3": ["stable-baselines3", "gymnasium[classic-control]"],
}
_VARIABLES = {  # Their fastest set-up on two cores. We raise the same thresholds for ourselves.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "OMP_NUM_THREADS": "1",
    "WANDB_MODE": "disabled",
}


def steps_per_second(peer: str, settings: dict[str, object]) -> float:
    """Runs the peer's script, which reads its settings from a file and leaves its speed there."""
    script = Path(__file__).with_name(f"run_{peer}.py")
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "settings.json")).write_text(json.dumps(settings))
        command = [_python_of(peer), script, file]
        subprocess.run(
            command, check=True, cwd=folder, env=os.environ | _VARIABLES, stdout=sys.stderr
        )
        return float(file.read_text())


def _python_of(peer: str) -> Path:
    home = platformdirs.user_cache_path("scalable-agent-peers") / peer
    python = home / "bin" / "python"
    if not (home / "installed").exists():
        print(f"Installing {peer} into {home}.", file=sys.stderr)
        venv.create(home, with_pip=True)
        for packages in ([_TORCH], _PACKAGES[peer]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (home / "installed").touch()
    return python
