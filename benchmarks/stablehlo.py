"""Writes the compiled update and inference as StableHLO, with inputs and the CPU's results.

python -m benchmarks.stablehlo programs       # where TensorFlow is
python benchmarks/run_stablehlo.py programs   # where the accelerator is; it needs JAX alone
"""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scalable_agent_v2 import Config
from scalable_agent_v2.backend import startup
from scalable_agent_v2.resolve.plans import resolve

FRAMES = "benchmarks.worlds:FreeFrames"
NETWORKS = {
    "small": Config(tasks="minatar"),
    "nature": Config(level_name=f"{FRAMES}(shape=(84,84,4))", torso="nature", method="clear"),
    "deep": Config(level_name=FRAMES, torso="deep", core="lstm", method="clear", batch_size=4),
}


class Program(NamedTuple):
    function: Callable[..., Any]
    inputs: Any
    state: Sequence[Any]  # The variables that it may use.
    samples: int  # In one call.

    def of_flat(self, *flat: Any) -> Any:
        import tensorflow as tf

        return self.function(*tf.nest.pack_sequence_as(self.inputs, flat))


def write_network(name: str, folder: Path, precision: str) -> None:
    """Whatever the programs' precision, the results that they are held to are those of float32."""
    from scalable_agent_v2.machine.agreement import played_batches
    from scalable_agent_v2.target_updates import update_target_variables

    plans = [resolve(NETWORKS[name].changed(precision=x)) for x in (precision, "float32")]
    tested, exact = policies = [plan.make_policy() for plan in plans]
    update_target_variables(tested.variables, exact.variables)
    batch = played_batches(plans[1], exact)[-1]
    programs = [_programs(*pair, batch) for pair in zip(plans, policies, strict=True)]
    for kind in programs[0]:
        _write(folder / f"{name}-{kind}", programs[0][kind], programs[1][kind])


def _programs(plan: Any, policy: Any, batch: Any) -> dict[str, Program]:
    import tensorflow as tf

    from scalable_agent_v2.learning.learner import Learner

    learner = Learner(plan.agent, policy, plan.methods, plan.learner)
    state, steps, _ = batch.unrolls
    step = tf.nest.map_structure(lambda x: x[0], steps)
    length, size = batch.cloning_target.shape[:2]

    def update(*inputs: Any) -> Sequence[tf.Tensor]:
        before = [tf.identity(weight) for weight in policy.weights]
        metrics = learner.update(*inputs)
        change = [tf.reshape(x - y, [-1]) for x, y in zip(policy.weights, before, strict=True)]
        return metrics["total_loss"], metrics["gradient_norm"], tf.concat(change, 0)

    held = [*policy.variables, *tf.nest.flatten(learner.state)]
    inputs = batch, np.float32(plan.config.learning_rate), plan.clock_at(0, 0, 1)
    return {
        "inference": Program(lambda *x: policy.infer(*x)[:2], (step, state), held, size),
        "update": Program(update, inputs, held, length * size),
    }


def _write(path: Path, tested: Program, exact: Program) -> None:
    """The program takes its inputs and then its variables. Its first results are the function's."""
    import tensorflow as tf

    flat = list(map(tf.convert_to_tensor, tf.nest.flatten(tested.inputs)))
    compiled = tf.function(lambda *x: tested.of_flat(*x), jit_compile=True, autograph=False)
    program = compiled.experimental_get_compiler_ir(*flat)(stage="stablehlo")
    traced = compiled.get_concrete_function(*flat)
    variables = {id(variable.handle): variable for variable in tested.state}
    values = [variables.get(id(each), each).numpy() for each in (*flat, *traced.captured_inputs)]
    results = tf.function(lambda *x: exact.of_flat(*x), autograph=False)(*flat)  # Without XLA.
    path.with_suffix(".mlir").write_text(portable(program))
    arrays = {f"input{i}": x for i, x in enumerate(values)}
    arrays |= {f"result{i}": x.numpy() for i, x in enumerate(results)}
    np.savez_compressed(path.with_suffix(".npz"), samples=tested.samples, **arrays)


def portable(program: str) -> str:
    """TensorFlow leaves two things of MHLO in its StableHLO.

    JAX's GPU plugin refuses `mhlo.copy`, so it becomes a conversion to the same type. The aliases
    would let the program overwrite its inputs, which could then not be used for a second call.
    """
    program = re.sub(r"mhlo\.input_output_alias = \[.*?\], ", "", program)
    return program.replace("= mhlo.copy ", "= stablehlo.convert ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    arguments = parser.parse_args()
    startup.start_tensorflow()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for network in arguments.networks:
        write_network(network, arguments.folder, arguments.precision)
