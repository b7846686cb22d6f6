"""What docs/architecture.md promises. A name leaves only with a step in CHANGELOG.md."""

import inspect
import pkgutil

import numpy as np
import pytest

from flags.help import help_text
from scalable_agent_v2 import errors, load_policy, methods
from scalable_agent_v2.methods.fields import settings_of
from scalable_agent_v2.methods.loading import BUILT_IN
from tests.helpers import ROOT
from tests.pinned import fixed_learner

FLAGS = """
    mode video export_path benchmark_seconds study seeds study_shard parallel_runs dry_run
    level_name tasks frames_per_task total_environment_frames probe_task probe_after_phases
    evaluation_tasks num_action_repeats width height dataset_path level_cache_path agent torso
    core activation hidden_size value_torso head_scale init_from seed batch_size unroll_length
    discounting entropy_cost baseline_cost reward_scale reward_clipping optimizer learning_rate
    learning_rate_schedule decay momentum epsilon max_gradient_norm actor_update_period
    target_update_period target_tau replay_capacity_frames relative_losses boredom_noise
    pixel_mean pixel_std replay priority_exponent importance_exponent n_step
    updates_per_step warmup_frames exploration_frames final_epsilon exploration exploration_std
    target_noise_std policy_delay gan_data best_episode goal best_episode_returns
    evaluations_per_phase evaluation_episodes test_num_episodes max_episode_frames logdir
    num_actors environments_per_actor deterministic precision threads_per_op checkpoint_seconds
    environment_timeout_seconds strategy job_name task learner_address tls_certificate tls_key
    method shared_tasks task_names normalize_observations log_std_rate info_keys
    branch_from checkpoint keep muon_step muon_weight_decay muon_matrices
    epochs minibatches clip_range gae_lambda task_aware num_modules conditions
    hidden_layers filters_scale layer_norm vector_hidden_size policy_average evaluation_policy
    penalty_scale
"""
VTRACE = "discounts rewards values bootstrap_value clip_rho_threshold clip_pg_rho_threshold"
ARGUMENTS = {
    "scalable_agent_v2:train": "config callback",
    "scalable_agent_v2:load_policy": "run task seed checkpoint evaluation_policy",
    "scalable_agent_v2:export_policy": "run destination",
    "scalable_agent_v2:load_results": "folder table",
    "scalable_agent_v2.vtrace:from_logits": (
        f"behaviour_policy_logits target_policy_logits actions {VTRACE}"
    ),
    "scalable_agent_v2.vtrace:from_importance_weights": f"log_rhos {VTRACE}",
    "scalable_agent_v2.vtrace:log_probs_from_logits_and_actions": "policy_logits actions",
    "scalable_agent_v2.losses:compute_policy_gradient_loss": "logits actions advantages",
    "scalable_agent_v2.losses:compute_baseline_loss": "advantages",
    "scalable_agent_v2.losses:compute_entropy_loss": "logits",
    "scalable_agent_v2.target_updates:update_target_variables": (
        "target_variables source_variables tau"
    ),
    "scalable_agent_v2.target_updates:periodic_target_update": (
        "target_variables source_variables update_period tau"
    ),
    "scalable_agent_v2.methods:setting": "default help low high",
    **{
        f"scalable_agent_v2:Method.{hook}": f"self {arguments}"
        for hook, arguments in {
            "companions": "",
            "check": "methods",
            "build": "learner",
            "prepare": "batch",
            "losses": "batch predicted terms",
            "penalty": "",
            "statistics": "batch predicted clock",
            "gradients": "gradients statistics",
            "after_update": "statistics clock",
            "end_phase": "clock",
            "replay_keys": "unrolls numbers random",
            "replay_draw": "contents count random",
            "replay_priorities": "batch predicted terms",
            "stored_fields": "batch",
            "past_losses": "past predicted",
            "frozen_weights": "clock",
            "extend_policy": "",
        }.items()
    },
    "dynamic_batching:batch_fn": "f",
    "dynamic_batching:batch_fn_with_options": "minimum_batch_size maximum_batch_size timeout_ms",
}


def test_no_flag_has_gone():
    assert {f"--{name}" for name in FLAGS.split()} <= set(help_text().split())


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_function_keeps_its_arguments_in_order(name):
    promised = ARGUMENTS[name].split()
    assert (
        list(inspect.signature(pkgutil.resolve_name(name)).parameters)[: len(promised)] == promised
    )


def test_errors_keep_their_kinds():
    assert issubclass(errors.ConfigError, ValueError) and issubclass(errors.RunError, RuntimeError)


def test_a_loaded_policy_keeps_its_members():
    policy = load_policy(run=ROOT / "tests/stored_runs/format1/impala", task=None, seed=1)
    assert policy.reset() is None
    assert policy.act(observation=np.zeros(5), reward=0.0, info={}) in range(4)
    assert policy.parameters.shape == (4,)


def test_the_tf_agents_policy_keeps_its_arguments():
    pytest.importorskip("tf_agents")
    kind = pkgutil.resolve_name("scalable_agent_v2.tf_agents_policy:AsPyPolicy")
    assert list(inspect.signature(kind).parameters) == ["policy", "time_step_spec", "action_spec"]


def test_methods_keep_their_names_and_settings():
    replay = "replay_ratio replay_capacity_frames"
    clear = f"{replay} policy_cloning_cost value_cloning_cost"
    promised = {"replay": replay, "clear": clear, "teacher": "tau", "absent_cloning": "cost"}
    promised |= {"anchor": f"{clear} teacher_tau absent_cloning_cost", "ewc": "cost decay"}
    promised |= {"agem": replay, "ewc_per_task": "cost decay", "redo": "period threshold"}
    promised |= dict.fromkeys(("l2", "l2_init", "mas"), "cost") | {"reset": "layers"}
    promised |= {"shrink_and_perturb": "period share", "keep_recent": "", "keep_rewarded": ""}
    promised |= {"packnet": "retraining_share", "clonex": f"{replay} cost"}
    promised |= {"progress_and_compress": "cost decay compress_share"}
    promised |= {"modules": "tolerance patience tau warm_start"}
    for name, settings in promised.items():
        assert BUILT_IN[name] is getattr(methods, name.title().replace("_", ""))
        assert {*settings.split()} <= settings_of(BUILT_IN[name]).keys()


def test_hooks_keep_getting_what_the_docs_list():
    learner, batch, clock = fixed_learner(method="clear")
    view = learner.hooks.methods[0].learner
    promised = [
        (view, "weights named_weights num_features predict distribution copy_network"),
        (view, "replay_rows reset_optimizer own_loss random_weights hidden_layers activations"),
        (view, "num_heads tasks_of weight_groups extensions"),
        (type(view), "task_masks modules"),
        (methods.ModuleStore, "num_used starts_in likeliest add_starts store load"),
        (methods.TaskMasks, "owners horizons"),
        (view.copy_network(), "weights predict"),
        (batch, "unrolls ages cloning_target seeds is_replayed select take stored draw_odds past"),
        (batch.unrolls, "agent_state env_outputs agent_outputs"),
        (batch.unrolls.env_outputs, "reward terminated is_first is_last observation"),
        (batch.unrolls.agent_outputs, "action policy baseline"),
        (view.predict(batch), "policy baseline features"),
        (clock, "frames updates seed updates_left task"),
        (methods, "Method Learner Network Batch Clock Predictions setting"),
        (methods, "PolicyExtension ExtendedPolicy Forward Outputs ReplayContents HiddenLayer"),
    ]
    assert not [name for own, names in promised for name in names.split() if not hasattr(own, name)]
