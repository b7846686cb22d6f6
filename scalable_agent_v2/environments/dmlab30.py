"""The DMLab-30 suite, with the human and random scores that DeepMind published for it."""

import statistics
from collections.abc import Mapping

# Training level: (human, random).
SCORES = {
    "rooms_collect_good_objects_train": (10, 0.073),
    "rooms_exploit_deferred_effects_train": (85.65, 8.501),
    "rooms_select_nonmatching_object": (65.9, 0.312),
    "rooms_watermaze": (54, 4.065),
    "rooms_keys_doors_puzzle": (53.8, 4.135),
    "language_select_described_object": (389.5, -0.07),
    "language_select_located_object": (280.7, 1.929),
    "language_execute_random_task": (254.05, -5.913),
    "language_answer_quantitative_question": (184.5, -0.33),
    "lasertag_one_opponent_small": (12.65, -0.224),
    "lasertag_three_opponents_small": (18.55, -0.214),
    "lasertag_one_opponent_large": (18.6, -0.083),
    "lasertag_three_opponents_large": (31.5, -0.102),
    "natlab_fixed_large_map": (36.9, 2.173),
    "natlab_varying_map_regrowth": (24.45, 2.989),
    "natlab_varying_map_randomized": (42.35, 7.346),
    "skymaze_irreversible_path_hard": (100, 0.1),
    "skymaze_irreversible_path_varied": (100, 14.4),
    "psychlab_arbitrary_visuomotor_mapping": (58.75, 0.163),
    "psychlab_continuous_recognition": (58.3, 0.224),
    "psychlab_sequential_comparison": (39.5, 0.129),
    "psychlab_visual_search": (78.5, 0.085),
    "explore_object_locations_small": (74.45, 3.575),
    "explore_object_locations_large": (65.65, 4.673),
    "explore_obstructed_goals_small": (206, 6.76),
    "explore_obstructed_goals_large": (119.5, 2.61),
    "explore_goal_locations_small": (267.5, 7.66),
    "explore_goal_locations_large": (194.5, 3.14),
    "explore_object_rewards_few": (77.7, 2.073),
    "explore_object_rewards_many": (106.7, 2.438),
}


def held_out_level(level: str) -> str:
    """Returns the level that test mode plays in place of a training level."""
    return level.removesuffix("_train") + "_test" if level.endswith("_train") else level


ALL_LEVELS = {*SCORES, *map(held_out_level, SCORES)}


def human_normalized_score(mean_returns: Mapping[str, float], cap: float = float("inf")) -> float:
    """Returns the mean over the 30 levels, where a random policy scores 0 and a human 100."""
    return statistics.fmean(
        min(cap, 100 * (mean_returns[level] - random) / (human - random))
        for level, (human, random) in SCORES.items()
    )
