"""Task-aware networks, and the methods that have stages within a phase."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from scalable_agent_v2 import Config, load_policy
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.storage.folder import RunFolder
from tests.agents.test_learning import IMPALA
from tests.helpers import PAIR, run, weights, world
from tests.methods.test_baselines import GAMES
from tests.methods.test_ewc import flat, held
from tests.pinned import LENGTH, ROWS, assign_noise, fixed_learner
from tests.trained.test_taking_it_away import exported

ALIKE = world("Lookalike"), world("Lookalike(variant=1)")
THREE = Config(tasks=[*PAIR, world("Match(variant=2)")])
slow = pytest.mark.slow


def of_tasks(batch, tasks):
    *seen, told = (steps := batch.unrolls.env_outputs).observation
    told = tf.broadcast_to(np.int32(tasks).reshape(-1, 1), told.shape)
    steps = steps._replace(observation=(*seen, told))
    return batch._replace(unrolls=batch.unrolls._replace(env_outputs=steps))


def divergences(target, policy):
    return special.rel_entr(special.softmax(target, -1), special.softmax(policy, -1)).sum(-1)


@pytest.mark.parametrize(
    "kind", ["heads", *(pytest.param(x, marks=slow) for x in ("none", "input", "masks"))]
)
def test_only_a_network_that_is_told_learns_two_tasks_that_look_alike(kind, tmp_path):
    settings = IMPALA | {"entropy_cost": 0.2, "level_name": "simultaneous", "task_aware": kind}
    results = run(None, 16_000, tasks=ALIKE, **settings)
    mean = np.mean([own["final_return"] for own in results.values()])
    assert mean < 0.6 if kind == "none" else mean > 0.85
    assert RunFolder(tmp_path / "run").read_summary()["told"] == "task" or kind == "none"
    if kind == "none":
        return
    model, cue = exported(), np.float32([0, 1, 0, 0, 0])
    for variant, name in enumerate(ALIKE):
        (policy := load_policy("run", name)).act(cue)
        assert policy.parameters.argmax() == 1 + variant
        assert_allclose(model.tasks[name](cue[None])["parameters"][0], policy.parameters, atol=1e-5)
    with pytest.raises(ConfigError, match="told the task"):
        load_policy("run")


@pytest.mark.parametrize("kind", ["input", "heads"])
@pytest.mark.parametrize("given", [GAMES, Config(tasks=[world("Aim"), "Pendulum-v1"])])
def test_each_row_gets_its_own_tasks_outputs(given, kind):
    learner, batch, _ = fixed_learner(given, method="none", task_aware=kind)
    tasks = np.arange(ROWS) % 2
    first, second, mixed = (learner.policy.predict(of_tasks(batch, x)) for x in (0, 1, tasks))
    assert np.abs(first.baseline - second.baseline).min() > 0
    assert_allclose(mixed.policy, np.where(tasks[:, None], second.policy, first.policy), atol=1e-6)


@pytest.mark.parametrize(
    "settings, advice",
    [
        ({"method": "packnet", "task_aware": "heads"}, "--task_aware=masks"),
        ({"method": "clonex", "task_aware": "none"}, "--task_aware=heads"),
        ({"task_aware": "input", "evaluation_tasks": [ALIKE[0]]}, "--shared_tasks"),
    ],
)
def test_what_cannot_be_told_is_refused(settings, advice):
    with pytest.raises(ConfigError, match=advice):
        resolve(Config(tasks=PAIR, **settings))


def play_phase(learner, update, batch, task, length=8):
    """A quarter of the rows are left over from another task."""
    batch = of_tasks(batch, np.where(np.arange(ROWS) < 2, (task + 2) % 3, task))
    for left in range(length, 0, -1):
        clock = learner.plan.clock_at(0, 0, 1)._replace(
            updates_left=np.int64(left), task=np.int64(task)
        )
        update(batch, tf.nest.map_structure(tf.constant, clock))
    learner.hooks.end_phase(clock)


@pytest.mark.parametrize("core", ["none", pytest.param("lstm", marks=slow)])
def test_packnet_leaves_an_old_tasks_outputs_equal_to_the_bit(core):
    learner, batch, _ = fixed_learner(THREE, method="packnet", optimizer="muon", core=core)
    owners, horizons = learner.view.task_masks
    for variable in owners.values():
        variable.assign(0 * variable)
    horizons.assign([3] * 3)
    update = tf.function(lambda rows, clock: learner.update(rows, 0.01, clock))
    outputs = tf.function(lambda rows: learner.policy.predict(rows).policy)
    known = {}
    for task in (0, 1, 2, 0):
        before = flat(outputs(of_tasks(batch, task)))
        play_phase(learner, update, batch, task)
        known[task] = flat(outputs(of_tasks(batch, task)))
        assert np.abs(known[task] - before).mean() > 0.01
        for old, expected in known.items():
            assert_array_equal(flat(outputs(of_tasks(batch, old))), expected)
    for name, owner in owners.items():
        counts = np.bincount(np.int32(owner.numpy().ravel()))
        assert len(counts) == (1 if name.startswith("value_") else 3) and np.ptp(counts) <= 1
    tasks = np.arange(ROWS) % 3
    mixed = outputs(of_tasks(batch, tasks)).numpy()
    for task in range(3):
        assert_array_equal(mixed[:, task::3], outputs(of_tasks(batch, task))[:, task::3])


def test_packnet_prunes_the_smallest_of_the_free_weights():
    learner, *_ = fixed_learner(THREE, method="packnet")
    (packnet,), (owners, horizons) = learner.hooks.methods, learner.view.task_masks
    owner, weight = owners[name := next(iter(owners))], learner.policy.named_weights[name]
    is_free = np.arange(owner.numpy().size).reshape(owner.shape) % 4 > 0
    owner.assign(is_free * 1.0)
    horizons.assign([3, 3, 0])
    before = weight.numpy()
    mean = learner.state["optimizer"][f"mean/{name}"]
    mean.assign(1 + mean)
    packnet._prune(np.int64(1))
    assert not mean.numpy().any(), "Retraining begins with a new optimizer."
    is_small = is_free & (np.abs(before) < np.median(np.abs(before[is_free])))
    assert_array_equal(weight, np.where(is_small, 0, before))
    assert_array_equal(owner, 1 * is_free + is_small)
    assert horizons.numpy().tolist() == [3, 1, 0]


def test_progress_is_free_and_compression_distils_into_the_protected_knowledge_base():
    method = "progress_and_compress(cost=2,compress_share=0.25)"
    learner, batch, clock = fixed_learner(method=method)
    (both,), weights = learner.hooks.methods, learner.policy.weights
    assign_noise(both.anchors, 3)
    assign_noise(both.importances, 4, absolute=True)
    plain, *_ = fixed_learner(method="none")
    learner.policy.extensions["laterals"].is_on.assign(0)
    expected = flat(plain.gradients(batch, clock)[0])
    for left in range(8, 2, -1):
        now = clock._replace(updates_left=np.int64(left))
        gradients, _, statistics = learner.gradients(batch, now)
        assert_allclose(flat(gradients)[: len(expected)], expected, atol=1e-6)
        learner.hooks.after_update(statistics, now, {})
    assert_array_equal(flat(weights), flat(both.anchors))
    assert not flat(both.fisher_sums).any()
    assign_noise(weights, 7)
    _, terms, _ = learner.gradients(batch, clock)
    acts = ~batch.unrolls.env_outputs.is_last[:-1].numpy()
    distillation = divergences(*(x.policy.predict(batch).policy for x in (plain, learner)))[acts]
    penalty = held(learner) * flat(both.importances) @ (flat(weights) - flat(both.anchors)) ** 2
    assert float(terms["total_loss"]) == pytest.approx(
        distillation.sum() + LENGTH * ROWS * penalty, rel=1e-4
    )


def test_a_new_active_column_reads_the_knowledge_base_as_the_papers_equation_has_it():
    sizes = {"hidden_size": 8, "normalize_observations": False}
    learner, batch, clock = fixed_learner(method="progress_and_compress", **sizes)
    named = learner.policy.named_weights
    known = {name: weight.numpy() for name, weight in named.items()}
    learner.hooks.end_phase(clock)
    assert all((x.numpy() != known[name]).all() for name, x in named.items())
    assign_noise(learner.policy.weights, 7)
    own = {name: weight.numpy() for name, weight in named.items()}

    def dense(weights, layer, inputs):
        return inputs @ weights[f"{layer}/kernel"] + weights[f"{layer}/bias"]

    def lateral(layer, inputs):
        v, c, u, alpha = (own[f"laterals/adaptors/{layer}/{x}"] for x in ("V", "c", "U", "alpha"))
        return alpha * (np.maximum(inputs @ v + c, 0) @ u)

    first, second, head = "encoder/vector_torso/0", "encoder/vector_torso/1", "policy_head/linear"
    seen = batch.unrolls.env_outputs.observation[0].numpy()[:-1]
    known_first = np.tanh(dense(known, first, seen))
    known_second = np.tanh(dense(known, second, known_first))
    hidden = dense(own, second, np.tanh(dense(own, first, seen))) + lateral(second, known_first)
    expected = dense(own, head, np.tanh(hidden)) + lateral(head, known_second)
    assert_allclose(learner.policy.predict(batch).policy, expected, atol=1e-5)
    learner.hooks.methods[0]._swap_columns()  # The knowledge base now plays, without laterals.
    assert_allclose(learner.hooks.methods[0].active.predict(batch).policy, expected, atol=1e-5)
    assert_allclose(learner.policy.predict(batch).policy, dense(known, head, known_second), 0, 1e-5)


@slow
def test_lateral_connections_train_between_convolutions_and_are_exported():
    tasks, settings = ["minatar/breakout", "minatar/asterix"], {"torso": "deep", "batch_size": 4}
    run(None, 960, tasks=tasks, frames_per_task=320, method="progress_and_compress", **settings)
    learned = [
        x for name, x in weights().items() if name.startswith("method/") and name[-2:] == "/c"
    ]
    assert any(x.any() for x in learned), "The adaptors' biases begin at 0."
    model = exported()
    (policy := load_policy("run", tasks[0])).act(
        seen := np.eye(10, dtype=bool)[..., None].repeat(4, 2)
    )
    assert_allclose(model.tasks[tasks[0]](seen[None])["parameters"][0], policy.parameters, 0, 1e-4)


@pytest.mark.parametrize(
    "method",
    [
        "packnet,shrink_and_perturb(share=0.3),reset(layers=heads)",
        pytest.param("reset,shrink_and_perturb(share=0.3),packnet", marks=slow),
    ],
)
def test_no_other_method_touches_what_packnet_has_frozen(method):
    learner, batch, clock = fixed_learner(method=method)
    owners, horizons = learner.view.task_masks
    for variable in owners.values():
        variable.assign(0 * variable)
    horizons.assign([2, 2])
    update = tf.function(lambda rows, clock: learner.update(rows, 0.01, clock))
    outputs = []
    for task in np.arange(2):
        for left in np.arange(6, 0, -1):
            now = clock._replace(updates_left=left, task=task)
            update(of_tasks(batch, task), tf.nest.map_structure(tf.constant, now))
        outputs.append([flat(learner.policy.predict(of_tasks(batch, x)).policy) for x in (0, 1)])
        learner.end_phase(now, clock._replace(task=1 - task))
    assert_array_equal(outputs[0][0], outputs[1][0])
    assert not np.allclose(outputs[0][1], outputs[1][1])
