"""Command lines of format 1's release keep their method, their loss terms and their folder.

Only the bare default has another method today.
"""

import json
from pathlib import Path

import pytest
import tensorflow as tf

from flags.definitions import parse
from scalable_agent_v2 import Config
from scalable_agent_v2.resolve.names import tidy_names
from scalable_agent_v2.resolve.plans import default_logdir, resolve
from scalable_agent_v2.resolve.resuming import differences
from scalable_agent_v2.settings.method_text import METHOD_FLAGS, flags_of
from scalable_agent_v2.storage.folder import RunFolder
from tests.helpers import ROOT, golden
from tests.pinned import fixed_learner

LEARNER = "optimizer", "entropy_cost", "relative_losses", "boredom_noise", "learning_rate_schedule"
LEARNER += ("discounting",)
CASES = golden("command_lines")["cases"]
PAPERS = [case for case in CASES if case["flags"].endswith("=paper_clear")]
each_line = pytest.mark.parametrize("case", CASES, ids=lambda case: case["flags"])


def given_by(case):
    return parse(case["flags"].replace("benchmarks/", f"{ROOT}/benchmarks/").split())[1]


@each_line
def test_a_command_line_keeps_its_method_and_with_its_learner_its_loss_terms(case):
    then = case["settings"]
    settings = {name: then.get(name, 0) for name in LEARNER}
    settings |= {"log_std_rate": 1, "hidden_size": 64} if "Aim" in case["flags"] else {}
    settings |= {"method": "anchor"} if case["flags"] == "--level_name=sequential" else {}
    learner, batch, clock = fixed_learner(given_by(case), **settings)
    flags = flags_of(learner.config.method)
    assert [flags.get(x, 0) for x in METHOD_FLAGS] == [then.get(x, 0) for x in METHOD_FLAGS]
    gradients, terms, _ = learner.gradients(batch, clock._replace(updates_left=1000))
    terms["gradient_norm"] = tf.linalg.global_norm(gradients)
    assert {name: float(x) for name, x in terms.items()} == pytest.approx(case["terms"], rel=1e-4)


@each_line
def test_a_command_line_finds_the_run_that_it_began_and_agrees_with_it(case):
    given = tidy_names(given_by(case))
    (folder := Path(case["folder"])).mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"format": 1, "spec": {}, **case["settings"]}))
    assert default_logdir(given) == case["folder"]
    assert not differences(given, RunFolder(folder).read_config())


@pytest.mark.parametrize("case", PAPERS, ids=lambda case: case["flags"])
def test_paper_clear_keeps_its_learner_too(case):
    now = resolve(given_by(case)).config
    assert not differences(Config(**case["settings"]), now)
    assert not (now.relative_losses or now.boredom_noise)
