"""Atomic checkpoints: a folder for each, named by its frame, that appears whole or not at all.

Each tensor is stored as group/name.
"""

import contextlib
import hashlib
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from scalable_agent_v2.errors import ConfigError, DiskError, RunError
from scalable_agent_v2.storage import migrations, points
from scalable_agent_v2.storage.folder import FORMAT, RunFolder, sync
from scalable_agent_v2.structs import AVERAGE, OPTIMIZER_RESETS, Items

_log = logging.getLogger(__name__)


class Moment(NamedTuple):
    frames: int = 0
    seconds: float = 0.0


def save(run: RunFolder, items: Items, moment: Moment) -> None:
    """Keeps this checkpoint and the one before it."""
    write(partial := run.checkpoints / "partial", items, moment)
    for path in (*partial.iterdir(), partial):
        sync(path)
    partial.rename(run.checkpoint(moment.frames))
    sync(run.checkpoints)
    for old in run.saved_frames()[2:]:
        shutil.rmtree(run.checkpoint(old).rename(partial))


def write(folder: Path, items: Items, moment: Moment) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    tensors = _by_name(items) | {"format": np.int64(FORMAT)}
    tensors |= {"frames": np.int64(moment.frames), "seconds": np.float64(moment.seconds)}
    try:
        # Plain names, so that the format does not depend on how Keras nests its objects.
        tf.raw_ops.SaveV2(
            prefix=str(folder / "variables"),
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=[tf.convert_to_tensor(value) for value in tensors.values()],
        )
    except tf.errors.OpError as error:
        shutil.rmtree(folder)
        cause = error.message.rpartition("; ")[2].removesuffix(" [Op:SaveV2]")
        raise DiskError(folder.parent, cause) from None


def restore_policy(
    run: RunFolder, variables: Any, checkpoint: str | None = None, **options: bool
) -> Moment:
    """Without a `checkpoint`, it is the newest that can be read, or else the last kept policy."""
    items = {"policy": variables}
    newest = None if checkpoint else restore(run, items, **options)
    return newest or load(points.find(run, checkpoint).variables, items, **options)


def restore(
    run: RunFolder, items: Items, *, set_aside_damaged: bool = False, **options: bool
) -> Moment | None:
    """Loads the newest checkpoint that is not damaged. Returns None if there is none at all."""
    damaged: list[Path] = []
    for path in map(run.checkpoint, run.saved_frames()):
        try:
            moment = load(path, items, **options)
        except _Damaged:
            damaged.append(path)
            continue
        for newer in damaged:
            _log.warning("%s is damaged; using %s.", newer, path.name)
            if set_aside_damaged:
                _set_aside(run, newer)
        return moment
    if damaged:
        raise RunError(f"No checkpoint in {run.checkpoints} can be read: they are damaged.")
    return None


def load(
    path: Path, items: Items, *, as_played: bool = False, is_of_another_run: bool = False
) -> Moment:
    """With `as_played`, the policy's weights get their averages, if the checkpoint has those.

    TensorFlow reports a failing disk as it does wrong bytes.
    So after a failure we read the files ourselves, and then let it try again.
    """
    with contextlib.suppress(tf.errors.OpError, OSError), _reading(path) as reader:
        return _load(reader, path, items, as_played, is_of_another_run)
    try:
        for file in path.glob("variables.*"):
            with file.open("rb") as stream:
                hashlib.file_digest(stream, "sha1")
        with _reading(path) as reader:
            return _load(reader, path, items, as_played, is_of_another_run)
    except (tf.errors.OpError, FileNotFoundError):  # A live run may just have removed it.
        raise _Damaged(f"{path} is damaged. Restore it, or name another --checkpoint.") from None
    except OSError as error:
        cause = error.strerror
        raise RunError(f"Cannot read {path}: {cause}. Nothing was changed; try again.") from None


def groups_in(path: Path, items: Items) -> Items:
    """Returns those of `items` that a checkpoint has."""
    load(path, {})
    with _reading(path) as reader:
        names, version = reader.get_variable_to_shape_map(), _format_of(reader)
    stored = {x: f"{migrations.stored_group(x, version)}/" for x in items}
    return {x: items[x] for x in items if any(name.startswith(stored[x]) for name in names)}


class _Damaged(RunError):
    """Its files can be read, and do not hold a checkpoint."""


def _set_aside(run: RunFolder, checkpoint: Path) -> None:
    """The log will be cut back, so it goes along, and so does the summary of its frames."""
    shutil.rmtree(aside := run.checkpoints / "damaged", ignore_errors=True)
    if run.metrics.exists():
        shutil.copy(run.metrics, checkpoint)
    if run.summary.exists():
        run.summary.rename(checkpoint / run.summary.name)
    checkpoint.rename(aside)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Any]:
    """By its descriptor, since TensorFlow would take a path such as "exp [v2]" for a pattern."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield tf.compat.v1.train.NewCheckpointReader(f"/proc/self/fd/{descriptor}/variables")
    finally:
        os.close(descriptor)


def _load(
    reader: Any, path: Path, items: Items, as_played: bool, is_of_another_run: bool
) -> Moment:
    shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    if not any(name.startswith(OPTIMIZER_RESETS) for name in shapes):  # Then there have been none.
        items = {group: own for group, own in items.items() if group != OPTIMIZER_RESETS}
    as_stored = migrations.as_stored(items, version := _format_of(reader))
    variables, groups = _by_name(as_stored), tuple(f"{name}/" for name in as_stored)
    stored = [x for x in shapes if x.startswith(groups) and not migrations.is_obsolete(x, version)]
    # A run may begin from one whose policy has other extensions. What only one has is left out.
    ours, theirs = ({_part_of_policy(name) for name in side} for side in (variables, stored))
    unshared = (ours ^ theirs) - {""} if is_of_another_run else set()
    variables = {name: x for name, x in variables.items() if not unshared & {*name.split("/")}}
    here = {name: _described(x.dtype, x.shape) for name, x in variables.items()}
    there = {x: _described(dtypes[x], shapes[x]) for x in stored if not unshared & {*x.split("/")}}
    if other := [x for x in here | there if here.get(x) != there.get(x)]:
        what = "method" if other[0].startswith("method/") else "network"
        raise ConfigError(
            f"{path} is of another {what}: {other[0]} is {there.get(other[0], 'missing')} there, "
            f"and {here.get(other[0], 'missing')} here. Restore the {what}'s code to go on, or "
            "choose another --logdir."
        )
    averaged = [x for x in shapes if as_played and x.startswith(f"{AVERAGE}/")]
    sources = {f"policy{name.removeprefix(AVERAGE)}": name for name in averaged}
    # All are read before any is set.
    values = [reader.get_tensor(sources.get(name, name)) for name in variables]
    moment = Moment(int(reader.get_tensor("frames")), float(reader.get_tensor("seconds")))
    for variable, value in zip(variables.values(), values, strict=True):
        variable.assign(value)
    migrations.convert_loaded_state(items, version)
    return moment


def _format_of(reader: Any) -> int:
    return int(reader.get_tensor("format")) if reader.has_tensor("format") else 1


def _part_of_policy(name: str) -> str:
    group, part, *rest = name.split("/")
    return part if group == "policy" and rest else ""


def _by_name(items: Items) -> dict[str, tf.Variable]:
    return {f"{group}/{name}": x for group, own in items.items() for name, x in own.items()}


def _described(dtype: tf.DType, shape: tf.TensorShape) -> str:
    return f"{dtype.name}{list(shape)}"
