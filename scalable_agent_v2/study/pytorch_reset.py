"""`reset`, with the first weights of PyTorch's linear layers. docs/reproductions.md has its use."""

import numpy as np

from scalable_agent_v2.methods import Method
from scalable_agent_v2.methods.protocol import Learner
from scalable_agent_v2.structs import Clock


class PytorchReset(Method):
    """Begins each phase with kernels and biases that are uniform within ±1/√fan-in."""

    told = "boundaries"

    def build(self, learner: Learner) -> None:
        self.learner = learner
        # The run's seed has drawn these weights, so they can seed the ones that replace them.
        self._draw(np.concatenate([x.numpy().ravel()[:1] for x in learner.weights]).view(np.uint32))

    def end_phase(self, clock: Clock) -> None:
        self._draw(np.asarray(clock.seed).astype(np.uint32))
        self.learner.reset_optimizer(self.learner.weights)

    def _draw(self, seed: np.ndarray) -> None:
        random, weights = np.random.default_rng(seed), self.learner.named_weights
        for name, weight in weights.items():
            bound = weights[name.replace("/bias", "/kernel")].shape[0] ** -0.5
            weight.assign(random.uniform(-bound, bound, weight.shape).astype(np.float32))
