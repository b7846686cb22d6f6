"""Runs the programs that stablehlo.py wrote on JAX's first device. It imports nothing of ours.

python benchmarks/run_stablehlo.py programs
"""

import sys
import time
from pathlib import Path

import jax
import jax.extend
import numpy as np

SECONDS_TIMED = 2.0


def run(path: Path) -> tuple[list[float], float]:
    """Returns each result's error, relative to its length on the CPU, and the samples a second."""
    backend = jax.extend.backend.get_backend()
    program = backend.compile_and_load(path.read_text(), backend.devices()[:1])
    stored = np.load(path.with_suffix(".npz"))
    values, expected = ([stored[x] for x in stored if kind in x] for kind in ("input", "result"))
    inputs = [jax.device_put(value) for value in values]

    def call() -> list[jax.Array]:
        return jax.block_until_ready(program.execute(inputs))

    pairs = zip(call(), expected, strict=False)
    errors = [float(np.linalg.norm(x - exact) / np.linalg.norm(exact)) for x, exact in pairs]
    calls, start = 0, time.monotonic()
    while (seconds := time.monotonic() - start) < SECONDS_TIMED:
        calls += bool(call())
    return errors, calls * int(stored["samples"]) / seconds


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)  # The clock counts in int64.
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for file in sorted(Path(sys.argv[1]).glob("*.mlir")):
        errors, speed = run(file)
        print(f"{file.stem}: largest error {np.max(errors):.2g}, {speed:,.0f} samples a second")
