"""Where a run's state comes from, and what it leaves at each phase's end."""

import logging
import shutil
from collections.abc import Mapping
from typing import Any

from scalable_agent_v2.cluster.hosts import Hosts
from scalable_agent_v2.networks import PolicyNetwork
from scalable_agent_v2.plan import Origin, Plan
from scalable_agent_v2.replay import shards
from scalable_agent_v2.storage import checkpoints, points
from scalable_agent_v2.storage.checkpoints import Moment
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.storage.log import write_rows
from scalable_agent_v2.structs import OPTIMIZER_RESETS, Items
from scalable_agent_v2.training.trainer import Trainer

# Groups that hold nothing learned, so a branch loses nothing if they start anew.
_COUNTERS = ("boundary", "updates", "average_updates", "offered", OPTIMIZER_RESETS)
_log = logging.getLogger(__name__)


def load_first_weights(plan: Plan, policy: PolicyNetwork) -> None:
    """Call it before the trainer is made, since targets and methods copy the weights."""
    if origin := plan.origin:
        # A branch goes on with the learner's own weights. A new run begins with those that played.
        options = {"as_played": not origin.is_branch, "is_of_another_run": True}
        checkpoints.restore_policy(
            origin.folder, policy.named_variables, origin.checkpoint, **options
        )


def restore(plan: Plan, items: Items, hosts: Hosts, hardware: Mapping[str, Any]) -> Moment:
    """Goes on from the run's own checkpoint, or else from its parent's. Every host calls it."""
    if is_follower := hosts.number > 0:
        hosts.wait()  # For the chief to set a damaged checkpoint aside.
    moment = checkpoints.restore(plan.folder, items, set_aside_damaged=not is_follower)
    if not is_follower:
        plan.write_config(hardware)
    if moment is None and plan.origin and plan.origin.is_branch:
        moment = _branch(plan, plan.origin, items, copies_files=not is_follower)
    if not is_follower:
        points.discard_after(plan.folder, (moment or Moment()).frames)
        hosts.wait()
    hosts.wait()  # The chief may now save, which would change what the others read.
    return moment or Moment()


def keep_policy(folder: RunFolder, played: Mapping[str, Any], moment: Moment) -> None:
    checkpoints.write(points.partial(folder), {"policy": played}, moment)
    points.publish(folder, "policy", moment.frames)


def keep_state(folder: RunFolder, trainer: Trainer, hosts: Hosts) -> None:
    """Copies the checkpoint that has just been saved, and its replay. Every host calls it."""
    frames, partial = folder.saved_frames()[0], points.partial(folder)
    if hosts.number == 0:
        shutil.copytree(folder.checkpoint(frames), partial)
    hosts.wait()
    trainer.copy_replay(partial)
    hosts.wait()
    if hosts.number == 0:
        points.publish(folder, "state", frames)


def _branch(plan: Plan, origin: Origin, items: Items, *, copies_files: bool) -> Moment:
    point = points.find(parent := origin.folder, origin.checkpoint)
    stored = checkpoints.groups_in(point.variables, items)
    if not origin.takes_optimizer:
        stored = {group: own for group, own in stored.items() if "optimizer" not in group}
    moment = checkpoints.load(point.variables, stored, is_of_another_run=True)
    boundary = plan.schedule.boundary_before(moment.frames)
    if "boundary" in items.keys() - stored and plan.schedule.is_at_boundary(moment.frames):
        items["boundary"]["unannounced"].assign(boundary - 1)  # So that `end_phase` is called.
    if not copies_files:
        return moment
    fresh = [x for x, own in items.items() if own and x not in (*stored, *_COUNTERS)]
    if point.replay and origin.takes_replay:
        shards.copy_all(point.replay, plan.folder.path)
    elif plan.replay:
        fresh.append("replay")
    write_rows(plan.folder, [row for row in parent.read_rows() if row["frames"] <= moment.frames])
    print(f"Branching from {parent.path}, with its log so far.", flush=True)
    if fresh:
        _log.warning("These start anew, and know nothing of earlier frames: %s.", ", ".join(fresh))
    return moment
