"""Methods against forgetting: the seam, and the built-in ones. See docs/writing_methods.md."""

from scalable_agent_v2.methods.absent_cloning import AbsentCloning
from scalable_agent_v2.methods.agem import Agem
from scalable_agent_v2.methods.anchor import Anchor
from scalable_agent_v2.methods.c_chain import C_Chain
from scalable_agent_v2.methods.clear import Clear
from scalable_agent_v2.methods.clonex import Clonex
from scalable_agent_v2.methods.continual_backprop import ContinualBackprop
from scalable_agent_v2.methods.ewc import Ewc
from scalable_agent_v2.methods.ewc_per_task import EwcPerTask
from scalable_agent_v2.methods.extension import ExtendedPolicy, Forward, PolicyExtension
from scalable_agent_v2.methods.keeping import KeepRecent, KeepRewarded
from scalable_agent_v2.methods.l2 import L2
from scalable_agent_v2.methods.l2_init import L2Init
from scalable_agent_v2.methods.mas import Mas
from scalable_agent_v2.methods.module_store import ModuleStore
from scalable_agent_v2.methods.modules import Modules
from scalable_agent_v2.methods.packnet import Packnet
from scalable_agent_v2.methods.progress_and_compress import ProgressAndCompress
from scalable_agent_v2.methods.protocol import Learner, Method, Network, setting
from scalable_agent_v2.methods.redo import Redo
from scalable_agent_v2.methods.replay import Replay
from scalable_agent_v2.methods.reset import Reset
from scalable_agent_v2.methods.shrink_and_perturb import ShrinkAndPerturb
from scalable_agent_v2.methods.si import Si
from scalable_agent_v2.methods.teacher import Teacher
from scalable_agent_v2.methods.weight_clipping import WeightClipping
from scalable_agent_v2.structs import (
    Batch,
    Clock,
    HiddenLayer,
    Outputs,
    PhaseSoFar,
    Predictions,
    ReplayContents,
    TaskMasks,
)

__all__ = [
    "AbsentCloning",
    "Agem",
    "Anchor",
    "Batch",
    "C_Chain",
    "Clear",
    "Clock",
    "Clonex",
    "ContinualBackprop",
    "Ewc",
    "EwcPerTask",
    "ExtendedPolicy",
    "Forward",
    "HiddenLayer",
    "KeepRecent",
    "KeepRewarded",
    "L2",
    "L2Init",
    "Learner",
    "Mas",
    "Method",
    "ModuleStore",
    "Modules",
    "Network",
    "Outputs",
    "Packnet",
    "PhaseSoFar",
    "PolicyExtension",
    "Predictions",
    "ProgressAndCompress",
    "Redo",
    "Replay",
    "ReplayContents",
    "Reset",
    "ShrinkAndPerturb",
    "Si",
    "TaskMasks",
    "Teacher",
    "WeightClipping",
    "setting",
]
