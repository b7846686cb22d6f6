"""Compiles ops on first use: a built op loads only in the TensorFlow that it was built for."""

import functools
import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import platformdirs
import tensorflow as tf

SOURCE = Path(__file__).with_name("batcher.cc")
# Runs a command, and ends its process group once we close its stdin, or are killed.
_WHILE_WE_LIVE = ["sh", "-c", 'exec 3<&0; (read -r _ <&3; kill 0) 2>&- & exec "$@"', "sh"]


@functools.cache
def load_ops() -> Any | None:
    return load_library(SOURCE, "the dynamic batcher", "calls run one by one, unbatched")


def load_library(source: Path, title: str, or_else: str, flags: Sequence[str] = ()) -> Any | None:
    """Returns the module of ops, or warns and returns None if it cannot be had."""
    remedy = "install a C++17 compiler such as g++, or set CXX to one"
    # Without NDEBUG, TensorFlow's headers call debugging code that its wheels leave out.
    flags = ["-shared", "-fPIC", "-O2", "-DNDEBUG", "-w", *flags]
    flags += tf.sysconfig.get_compile_flags() + tf.sysconfig.get_link_flags()
    try:
        if (built_by_bazel := source.with_suffix(".so")).exists():
            return tf.load_op_library(str(built_by_bazel))
        folder = platformdirs.user_cache_path("scalable_agent_v2")
        path = folder / _file_name(source, flags)
        if _is_writable(folder):
            return _load_or_compile(path, source, title, flags)
        remedy = "set XDG_CACHE_HOME to a folder that you can write to"
        if path.exists():
            return tf.load_op_library(str(path))
        reason = f"its cache, {folder}, cannot be written"
    except (OSError, tf.errors.OpError) as error:
        reason = str(error)
    except subprocess.CalledProcessError as error:
        reason = f"the compiler ended with status {error.returncode}. {error.stderr[-500:]}"
    warnings.warn(
        f"{title.capitalize()} is not available ({reason.strip()}), so {or_else}. "
        f"To get it, {remedy}.",
        stacklevel=3,
    )
    return None


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _file_name(source: Path, flags: list[str]) -> str:
    # Search paths are left out, so that virtual environments share one build.
    flags = [flag for flag in flags if not flag.startswith(("-I", "-L"))]
    build = repr((tf.version.GIT_VERSION, platform.machine(), platform.libc_ver(), flags))
    headers = re.findall(r'#include "(?!tensorflow/)(.+)"', text := source.read_text())
    text += "".join((source.parent / header).read_text() for header in headers)
    digest = hashlib.sha256((build + text).encode()).hexdigest()[:16]
    return f"{source.stem}-{tf.__version__}-{digest}.so"


def _load_or_compile(path: Path, source: Path, title: str, flags: list[str]) -> Any:
    with filelock.FileLock(path.with_suffix(".lock")):
        try:
            return tf.load_op_library(str(path))
        except tf.errors.NotFoundError:  # Absent, damaged, or linked against something else.
            _compile(path, source, title, flags)
            return tf.load_op_library(str(path))


def _compile(path: Path, source: Path, title: str, flags: list[str]) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    subprocess.run([*compiler, "--version"], check=True, capture_output=True, text=True)
    print(f"Compiling {title}. This happens once, in under a minute.", file=sys.stderr)
    partial = path.with_suffix(".partial")
    command = [*_WHILE_WE_LIVE, *compiler, str(source), "-o", str(partial), *flags]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stderr=pipe, text=True, process_group=0) as process:
        assert process.stderr is not None
        complaints = process.stderr.read()
        if status := process.wait():
            raise subprocess.CalledProcessError(status, command, stderr=complaints)
    partial.replace(path)
