"""Published tables, with the settings that repeat them. docs/reproductions.md has the sources."""

from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from scalable_agent_v2.study.sweeps import Flags


class Cell(NamedTuple):
    flags: Flags
    published: float | None = None  # None for a row that we have added.


class Reproduction(NamedTuple):
    source: str
    measure: str  # Ours that matches the published one. It is averaged over a run's tasks.
    shared: Flags
    cells: dict[str, Cell]  # By condition.

    def comparison(self, study: Path, given: Flags) -> str:
        """Returns a table of the finished runs in a study's folder, beside the published one.

        `given` has the flags that the user set on top of the study's.
        """
        from scalable_agent_v2.report import estimates, numbers, tidy  # They import slowly.

        scores, rows = tidy.load_results(study), []
        scores = scores[scores.at_the_end] if self.measure in scores and len(scores) else scores[:0]
        for name, cell in self.cells.items():
            ours, seeds = "not run", 0
            if len(own := scores[scores.condition == name]):
                by_seed = own.groupby("seed")[self.measure].mean().to_numpy()
                mean, low, high = map(float, estimates.mean_over_tasks(by_seed[None]))
                ours, seeds = numbers.significant(mean), len(by_seed)
                ours += f" ± {numbers.significant(high - mean)}" if low < high else ""
            rows.append([name, "-" if cell.published is None else cell.published, ours, seeds])
        table = tabulate(rows, ["condition", "published", "ours", "seeds"], disable_numparse=True)
        title = f"Mean {self.measure.replace('_', ' ')} with its 95% interval, beside {self.source}"
        changed = ", ".join(f"--{name}" for name in given)
        caveat = f"\nThis is not the published experiment: ours has another {changed}."
        return f"{title}:\n{table}" + (caveat if changed else "")


PPO = Reproduction(
    "CleanRL's last training returns",
    "final_return",
    {"agent": "ppo", "evaluations_per_phase": 1},
    {
        name: Cell({"level_name": f"{name}-v4"}, published)
        for name, published in {"Hopper": 2383, "HalfCheetah": 1443, "Walker2d": 2288}.items()
    },
)

# The published figures are from the table of results in Continual World's repository.
CONTINUAL_WORLD = Reproduction(
    "Wołczyk et al. (2021), on CW20 at a million steps a task",
    "final_success",
    {"level_name": "sequential", "tasks": "cw20"},
    {
        "fine-tuning": Cell({"method": "none"}, 0.05),
        "L2": Cell({"method": "l2"}, 0.43),
        "EWC": Cell({"method": "ewc"}, 0.60),
        "MAS": Cell({"method": "mas"}, 0.51),
        "A-GEM": Cell({"method": "agem"}, 0.07),
        "PackNet": Cell({"method": "packnet"}, 0.80),
        "reservoir": Cell(
            {"replay": "reservoir", "replay_capacity_frames": 20_000_000, "batch_size": 512}, 0.12
        ),
        "ClonEx": Cell({"method": "clonex"}),  # It came a year later.
    },
)

# The paper's rows, and then ours. docs/reproductions.md says how the settings were chosen.
_ON_CARTPOLE_AND_ACROBOT: dict[str, tuple[Cell, Cell]] = {
    "none": (Cell({"method": "none"}, 62), Cell({"method": "none"}, -373)),
    "reset": (Cell({"method": "reset"}, 300), Cell({"method": "reset"}, -126)),
    "weight_clipping": (
        Cell({"method": "weight_clipping(kappa=0.5)"}, 154),
        Cell({"method": "weight_clipping(kappa=0.5)"}, -119),
    ),
    "l2_init": (
        Cell({"method": "l2_init(cost=0.001)"}, 266),
        Cell({"method": "l2_init(cost=0.01)"}, -134),
    ),
    "c_chain": (
        Cell({"method": "c_chain(relative_cost=10000)"}, 160),
        Cell({"method": "c_chain(relative_cost=100000)"}, -119),
    ),
    "layer_norm": (Cell({"method": "none", "layer_norm": True}),) * 2,
    "redo": (Cell({"method": "redo"}),) * 2,
    # The default's noise, added once an epoch. In each update it would treble the run's time.
    "shrink_and_perturb": (Cell({"method": "shrink_and_perturb(period=25,noise=0.015)"}),) * 2,
    "continual_backprop": (Cell({"method": "continual_backprop"}),) * 2,
}
_PYTORCH_RESET = "scalable_agent_v2.study.pytorch_reset:PytorchReset"
PLASTICITY = Reproduction(
    "Tang et al. (2025), Table 1",
    "training_return",
    {
        "agent": "ppo",
        "level_name": "sequential",
        "hidden_size": 256,
        "hidden_layers": 3,
        "activation": "leaky_relu",
        "leaky_slope": 0.1,
        "head_scale": 0.66,  # As wide as PyTorch's first weights.
        "learning_rate": 0.001,
        "epsilon": 1e-8,
        "max_gradient_norm": 0,
        "environments_per_actor": 8,
        "unroll_length": 100,
        "epochs": 5,
        "minibatches": 25,
        "baseline_cost": 1.0,
        "entropy_cost": 0.01,
        "reward_scale": 0.05,
        "evaluation_episodes": 2,  # The table is of training returns.
        "test_num_episodes": 2,
    },
    {
        f"{task} {name}": Cell(row[column].flags | {"tasks": suite}, row[column].published)
        for column, (task, suite) in enumerate(
            [("CartPole", "shifted"), ("Acrobot", "shifted_acrobot")]
        )
        for name, row in _ON_CARTPOLE_AND_ACROBOT.items()
    }
    | {
        "Acrobot reset_as_pytorch": Cell(
            {"method": _PYTORCH_RESET, "tasks": "shifted_acrobot"}, -126
        )
    },
)
