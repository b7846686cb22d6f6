"""Seeded properties of the parsers: any text gives a value or a ConfigError."""

import contextlib
import random
import re
import shlex
from pathlib import Path

import pytest

from flags.definitions import parse
from flags.modes import read_flag_file
from scalable_agent_v2 import Config
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.report.collect import command_line
from scalable_agent_v2.resolve.names import tidy_names
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.run.train import introduce
from scalable_agent_v2.settings.config import FIELDS
from scalable_agent_v2.study.files import read_study
from scalable_agent_v2.study.jobs import design_of
from tests.helpers import PAIR

SIGNS = [*"()[]{},=.:/-+_#'\"\\ \t\r\n\0é²٣", "..", "\N{NO-BREAK SPACE}", "\ufeff", "\udc80"]
NUMBERS = re.split(" ", f"0 1 7 000 1e6 1e999 1e-999 0.5 nan inf {'9' * 5000} 1e{'9' * 30}")
WORDS = re.split(" ", "clear ewc none cost true phase minatar minatar/breakout CartPole-v1 a x:y")
LINES = ["[a]", "[b]", "[sweep]", "[conditions.c]", "[[d]]", "[conditions]", "budget = 2", ""]
KEYS = re.split(" ", "method tasks learning_rate batch_size frames_per_task flagfile task_names")


def any_text(chance):
    pieces = chance.choice(
        [SIGNS + NUMBERS + WORDS * 2, NUMBERS * 2 + SIGNS, [*"(),=", *WORDS, "1"]]
    )
    return "".join(chance.choices(pieces, k=chance.choice([1, 1, 2, 3, 5, 9])))


def any_toml(chance, depth=0):
    text = any_text(chance).encode(errors="replace").decode()
    kinds = [f"'{text}'", f"'ewc(cost={text})'", "'1..9'", "'ewc'", text, "2", "true", "1979-05-27"]
    if depth < 2:
        items = [any_toml(chance, depth + 1) for _ in range(chance.randrange(3))]
        kinds += [f"[{', '.join(items)}]", f"{{a = {any_toml(chance, depth + 1)}}}"]
    return chance.choice(kinds)


def test_a_setting_is_refused_or_reads_back_from_its_command_line():
    chance, accepted = random.Random(0), 0
    for _ in range(3000):
        name, text = (
            chance.choice([*FIELDS, *["tasks", "method", "checkpoint"] * 20]),
            any_text(chance),
        )
        try:
            config = tidy_names(Config(**{name: text}))
        except ConfigError:
            continue
        if accepted % 5 == 0:  # Defining the flags takes a while.
            _, again = parse(shlex.split(command_line(config.given()))[2:])
            assert tidy_names(again) == config, (name, text)
        accepted += 1
    assert accepted > 200


def test_any_flag_file_is_read_or_refused():
    chance, accepted = random.Random(0), 0
    for _ in range(300):
        names = chance.choices([*KEYS, "seed", "logdir"], k=chance.randint(1, 2))
        lines = [f"--{name}{chance.choice('== ')}{any_text(chance)}" for name in names]
        Path("mine.flags").write_bytes("\n".join(lines).encode(errors="surrogateescape"))
        with contextlib.suppress(ConfigError):
            accepted += bool(read_flag_file("mine.flags"))
    assert accepted > 10


def test_any_study_file_is_read_or_refused():
    chance, accepted = random.Random(0), 0
    for _ in range(3000):
        lines = [chance.choice(LINES), f"{chance.choice(KEYS)} = {any_toml(chance)}", "[z]"]
        Path("mine.toml").write_text("\n".join(chance.sample(lines, 3)))
        with contextlib.suppress(ConfigError):
            design = design_of(read_study(Path("mine.toml"), read_flag_file), Config(), seeds=1)
            accepted += bool([Config(**flags) for _, flags in design.conditions])
    assert accepted > 100


@pytest.mark.parametrize(
    "given",
    [
        {"tasks": PAIR, "frames_per_task": [2000, 3000], "logdir": "my runs/it's #1"},
        {"level_name": "sequential", "method": "anchor,ewc(cost=1e-7)"},
        {"level_name": "slow=FrozenLake-v1(map_name='8x8', is_slippery=False)", "agent": "dqn"},
    ],
)
def test_what_a_run_prints_reads_back_as_the_same_settings(given, capsys):
    plan = resolve(Config(**given))
    introduce(plan)
    printed = capsys.readouterr().out.partition("It is told")[0]
    flags = [word for word in shlex.split(printed) if word.startswith("--")]
    assert resolve(parse(flags)[1]).config == plan.config
