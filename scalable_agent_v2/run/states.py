"""Where a run's state comes from, and what it leaves at each phase's end."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scalable_agent_v2.cluster.hosts import Hosts
from scalable_agent_v2.replay import shards
from scalable_agent_v2.resolve import branching
from scalable_agent_v2.resolve.plans import Plan
from scalable_agent_v2.storage import checkpoints, points
from scalable_agent_v2.storage.checkpoints import Moment
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.storage.log import write_rows
from scalable_agent_v2.structs import Agent, Items, Policy

_COUNTERS = ("boundary", "updates", "average_updates")  # Groups that hold nothing learned.
_log = logging.getLogger(__name__)


def load_first_weights(plan: Plan, policy: Policy) -> None:
    """Call it before the agent is made, since targets and methods copy the weights."""
    config = plan.config
    if (source := config.init_from or config.branch_from) and not plan.folder.saved_frames():
        checkpoint = str(plan.branched_at) if config.branch_from else config.checkpoint
        # A branch goes on with the learner's own weights. A new run begins with those that played.
        folder, as_played = RunFolder(Path(source)), not config.branch_from
        checkpoints.restore_policy(folder, policy, checkpoint, as_played=as_played)
        if folder.read_config().num_modules and not config.num_modules:
            _log.warning(
                "%s has modules, and this run takes only the one that was trained last. "
                "To take all, add modules to --method.",
                source,
            )


def restore(plan: Plan, items: Items, hosts: Hosts, hardware: Mapping[str, Any]) -> Moment:
    """Goes on from the run's own checkpoint, or else from its parent's. Every host calls it."""
    if is_follower := hosts.number > 0:
        hosts.wait()  # For the chief to set a damaged checkpoint aside.
    moment = checkpoints.restore(plan.folder, items, set_aside_damaged=not is_follower)
    if not is_follower:
        plan.write_config(hardware)
    if moment is None and plan.config.branch_from:
        moment = _branch(plan, items, copies_files=not is_follower)
    if not is_follower:
        points.discard_after(plan.folder, (moment or Moment()).frames)
        hosts.wait()
    hosts.wait()  # The chief may now save, which would change what the others read.
    return moment or Moment()


def keep_policy(folder: RunFolder, played: Mapping[str, Any], moment: Moment) -> None:
    checkpoints.write(points.partial(folder), {"policy": played}, moment)
    points.publish(folder, "policy", moment.frames)


def keep_state(folder: RunFolder, agent: Agent, hosts: Hosts) -> None:
    """Copies the checkpoint that has just been saved, and its replay. Every host calls it."""
    frames, partial = folder.saved_frames()[0], points.partial(folder)
    if hosts.number == 0:
        shutil.copytree(folder.checkpoint(frames), partial)
    hosts.wait()
    agent.copy_replay(partial)
    hosts.wait()
    if hosts.number == 0:
        points.publish(folder, "state", frames)


def _branch(plan: Plan, items: Items, *, copies_files: bool) -> Moment:
    config, parent = plan.config, branching.parent_of(plan.config)
    point = points.find(parent, str(plan.branched_at))
    stored = checkpoints.groups_in(point.variables, items)
    if config.optimizer != parent.read_config().optimizer:
        stored = {group: own for group, own in stored.items() if "optimizer" not in group}
    moment = checkpoints.load(point.variables, stored)
    boundary = plan.schedule.boundary_before(moment.frames)
    if "boundary" in items.keys() - stored and plan.schedule.is_at_boundary(moment.frames):
        items["boundary"]["unannounced"].assign(boundary - 1)  # So that `end_phase` is called.
    if not copies_files:
        return moment
    fresh = [x for x, own in items.items() if own and x not in (*stored, *_COUNTERS)]
    if point.replay and branching.takes_replay(config):
        shards.copy_all(point.replay, plan.folder.path)
    elif plan.replay:
        fresh.append("replay")
    write_rows(plan.folder, [row for row in parent.read_rows() if row["frames"] <= moment.frames])
    print(f"Branching from {parent.path}, with its log so far.", flush=True)
    if fresh:
        _log.warning("These start anew, and know nothing of earlier frames: %s.", ", ".join(fresh))
    return moment
