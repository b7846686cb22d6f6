"""The settings that format 1 stored give the loss terms that its release computed."""

import json
from pathlib import Path

import pytest
import tensorflow as tf

from flags.definitions import parse
from scalable_agent_v2 import Config
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.resolve.resuming import differences
from scalable_agent_v2.storage import migrations
from scalable_agent_v2.storage.folder import RunFolder
from tests.helpers import golden
from tests.pinned import LENGTH, ROWS, fixed_learner

CASES = {case["flags"]: case for case in golden("command_lines")["cases"]}


def stored_config(case):
    document = {"format": 1, "spec": {}, **case["settings"]}
    Path("config.json").write_text(json.dumps(document))
    return RunFolder(Path()).read_config()


@pytest.mark.parametrize("flags", CASES)
def test_stored_settings_keep_their_loss_terms(flags):
    # These cases lack the spaces, from which the migration would learn that actions are continuous.
    settings = {"log_std_rate": 1} if "Aim" in flags else {}
    stored = stored_config(CASES[flags])
    if stored.penalty_scale:  # The terms were recorded on a batch of another size than the run's.
        settings["penalty_scale"] = stored.penalty_scale * stored.batch_size * stored.unroll_length
        settings["penalty_scale"] /= LENGTH * ROWS
    learner, batch, clock = fixed_learner(stored, **settings)
    migrations.convert_loaded_state(learner.hooks.state, 1)
    # The recorded state is noise, so EWC holds its critic too. A real run's Fisher is 0 there.
    learner.view.weight_groups["policy"] = learner.view.named_weights
    gradients, terms, _ = learner.gradients(batch, clock._replace(updates_left=1000))
    terms["gradient_norm"] = tf.linalg.global_norm(gradients)
    expected = CASES[flags]["terms"]
    assert {name: float(x) for name, x in terms.items()} == pytest.approx(expected, rel=1e-4)


def test_paper_clear_is_still_that_releases_learner_and_method():
    today = resolve(parse(["--flagfile=paper_clear", "--reward_clipping=abs_one"])[1]).config
    assert not differences(today, stored_config(CASES["--flagfile=paper_clear"]))
    assert differences(resolve(Config(level_name="sequential")).config, today)
