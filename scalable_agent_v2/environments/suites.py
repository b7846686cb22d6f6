"""The named sequences of tasks, the engine that each family needs, and their held-out tasks."""

from typing import NamedTuple

MINATAR_GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
DOOM_SCENARIOS = ("basic", "defend_the_center", "health_gathering")
_CLEAR_ATARI_GAMES = ("space_invaders", "krull", "beam_rider", "hero", "star_gunner", "ms_pacman")
# Continual World's (Wołczyk et al. 2021).
_CW10 = (
    *("hammer", "push-wall", "faucet-close", "push-back", "stick-pull"),
    *("handle-press-side", "push", "shelf-place", "window-close", "peg-unplug-side"),
)
# CORA's two (Powers et al. 2022). Each MiniHack task is tested on a harder one.
_PROCGEN = ("climber", "dodgeball", "ninja", "starpilot", "bigfish", "fruitbot")
_ROOMS = ("Random", "Dark", "Monster", "Trap", "Ultimate")
_MINIHACK = {
    **{f"Room-{room}-5x5": f"Room-{room}-15x15" for room in _ROOMS},
    **dict.fromkeys(("Corridor-R2", "Corridor-R3"), "Corridor-R5"),
    "KeyRoom-S5": "KeyRoom-S15",
    "KeyRoom-Dark-S5": "KeyRoom-Dark-S15",
    "River-Narrow": "River",
    **dict.fromkeys(("River-Monster", "River-Lava"), "River-MonsterLava"),
    **dict.fromkeys(("HideNSeek", "HideNSeek-Lava"), "HideNSeek-Big"),
    "CorridorBattle": "CorridorBattle-Dark",
}
MINIHACK_LEVELS = {level.lower(): level for pair in _MINIHACK.items() for level in pair}
CROSSINGS = tuple(
    f"{kind}Crossing{size}"
    for kind in ("Simple", "Lava")
    for size in ("S9N1", "S9N2", "S9N3", "S11N5")
)
# The ten of Ben-Iwhiwhu et al. (2023) are these five, each in two layouts.
_FIVE_CROSSINGS = (*CROSSINGS[:3], *CROSSINGS[4:6])
ALL_PROCGEN_LEVELS = "_test"  # Ends the name of a game that draws from all levels.

SUITES = {
    "minatar": ("minatar/freeway", "minatar/breakout", "minatar/space_invaders"),
    "gymnax": tuple(f"gymnax/{x}-MinAtar" for x in ("Freeway", "Breakout", "SpaceInvaders")),
    "doom": tuple(f"doom/{scenario}" for scenario in DOOM_SCENARIOS),
    "atari": tuple(f"atari/{game}" for game in _CLEAR_ATARI_GAMES),
    "minigrid": (
        "minigrid/Empty-Random-6x6-v0",
        "minigrid/GoToDoor-5x5-v0",
        "minigrid/Fetch-5x5-N2-v0",
    ),
    "crossings": tuple(f"crossing/{x}(layout={n})" for x in _FIVE_CROSSINGS for n in (860, 861)),
    "dmlab": (
        "explore_object_locations_small",
        "rooms_collect_good_objects_train",
        "rooms_keys_doors_puzzle",
    ),
    "cw10": tuple(f"metaworld/{task}" for task in _CW10),
    "cw20": tuple(f"metaworld/{task}{visit}" for visit in ("", "(visit=2)") for task in _CW10),
    "procgen": tuple(f"procgen/{game}" for game in _PROCGEN),
    "minihack": tuple(f"minihack/{level}" for level in _MINIHACK),
    "shifted": tuple(f"shifted/CartPole-v1(shift={number})" for number in range(10)),
    "shifted_acrobot": tuple(f"shifted/Acrobot-v1(shift={number})" for number in range(10)),
}


class Engine(NamedTuple):
    module: str
    extra: str  # Installs it.
    bytes_each: float = 0  # Of one environment, where that matters.
    most_evaluated: int = 32  # Environments of a task at once.
    evaluated_together: int = 1  # Tasks in one worker at once. For engines that take little memory.


ENGINES = {  # By family.
    "minatar": Engine("minatar", "minatar", evaluated_together=5),
    "gymnax": Engine("gymnax", "gymnax", evaluated_together=5),
    "doom": Engine("vizdoom", "doom", most_evaluated=4),
    "atari": Engine("ale_py", "atari", most_evaluated=8, evaluated_together=6),
    "minigrid": Engine("minigrid", "minigrid"),
    "crossing": Engine("minigrid", "minigrid", evaluated_together=10),
    "dmlab": Engine("deepmind_lab", "", 190e6, 1),
    "metaworld": Engine("metaworld", "cw10", 64e6, 2),
    "procgen": Engine("envpool", "procgen"),
    "envpool": Engine("envpool", "envpool"),
    "minihack": Engine("minihack", "minihack", 3e6, 8),
    "shifted": Engine("gymnasium", "", evaluated_together=10),
}
OF_GYM = Engine("gymnasium", "")


def held_out_task(name: str) -> str | None:
    """Returns the task that the field tests on, after training on this one."""
    family, _, level = name.partition("/")
    if family == "procgen" and level.isalpha():
        return name + ALL_PROCGEN_LEVELS
    return f"{family}/{_MINIHACK[level]}" if family == "minihack" and level in _MINIHACK else None
