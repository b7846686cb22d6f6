"""Other libraries and our earlier releases, each in a virtual environment of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import platformdirs

from scalable_agent_v2.backend.startup import WIDE_XLA_VECTORS

_HOME = platformdirs.user_cache_path("scalable-agent-peers")
_TORCH = ["torch==2.13.0"]  # Installed first, or a peer would pick another.
_INSTALLS = {
    "sample_factory": [_TORCH, ["sample-factory==2.1.1", "envpool==1.2.5", "minatar"]],
    "stable_baselines3": [_TORCH, ["stable-baselines3", "gymnasium[classic-control]"]],
    "sbx": [_TORCH, ["sbx-rl==0.28.0", "gymnasium[classic-control]"]],
    "rejax": [["rejax==0.1.3", "gymnax==0.0.9"]],
}
_VARIABLES = {  # Their fastest set-up on two cores. We have the same thresholds and vectors.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "OMP_NUM_THREADS": "1",
    "WANDB_MODE": "disabled",
    "XLA_FLAGS": WIDE_XLA_VECTORS,
}


def steps_per_second(peer: str, settings: dict[str, object]) -> float:
    """Runs the peer's script, which reads its settings from a file and leaves its speed there."""
    script = Path(__file__).with_name(f"run_{peer}.py")
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "settings.json")).write_text(json.dumps(settings))
        command = [_python_with(peer, *_INSTALLS[peer]), script, file]
        subprocess.run(
            command, check=True, cwd=folder, env=os.environ | _VARIABLES, stdout=sys.stderr
        )
        return float(file.read_text())


def release(commit: str, repository: Path) -> tuple[Path, Path]:
    """Returns a Python that has this commit's own pinned packages, and the folder of its source."""
    if not (source := _HOME / f"{commit}-source").exists():
        with tempfile.NamedTemporaryFile(suffix=".zip") as archive:
            subprocess.run(
                ["git", "archive", "-o", archive.name, commit], check=True, cwd=repository
            )
            shutil.unpack_archive(archive.name, source)
    pinned = ["--constraint", str(source / "constraints.txt"), "--editable", str(source)]
    return _python_with(commit, pinned), source


def _python_with(name: str, *installs: list[str]) -> Path:
    python = (home := _HOME / name) / "bin" / "python"
    if not (home / "installed").exists():
        print(f"Installing {name} into {home}.", file=sys.stderr)
        venv.create(home, with_pip=True)
        for packages in installs:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (home / "installed").touch()
    return python
