from collections import defaultdict
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from muntin.config import Fraction, TrainSection
from muntin.model import Network
from muntin_plugins.optimisers.adamw import AdamW, PhaseFraction

_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_ADAM_UPDATE_RMS = 0.2  # With updates scaled to this, one learning rate suits both optimisers.


class MuonWithAdamW(AdamW):
    """Muon for new hidden layers, which it trains far faster in a short run, and AdamW for the rest.

    Args:
        layers: Which layers Muon trains, unless they are pretrained: those that each stage lists as its `hidden`
            weights, or every ungrouped convolution that is `bias_free`.
        warmup: The fraction of the budget over which the learning rate rises.
        cooldown: The fraction over which it falls at the end.
        min_lr: The learning rate at both ends, as a fraction of the peak.
    """

    def __init__(
        self,
        *,
        layers: Literal["hidden", "bias_free"] = "hidden",
        warmup: PhaseFraction = 0.05,
        cooldown: PhaseFraction = 0.6,
        min_lr: Fraction = 0.02,
    ) -> None:
        super().__init__(warmup=warmup, cooldown=cooldown, min_lr=min_lr)
        self._layers = layers

    def build(self, network: Network, train: TrainSection, dtype: torch.dtype) -> list[Optimizer]:
        """Build AdamW and, if `network` has trainable weights for it, a Muon that computes in `dtype`."""
        muon_weights = network.get_hidden_weights() if self._layers == "hidden" else _find_bias_free_weights(network)
        muon_weights -= network.get_pretrained_parameters()
        adamw_groups = network.param_groups(train, only=set(network.parameters()) - muon_weights)
        muon_groups = network.param_groups(train, only=muon_weights)
        optimisers = [self.create_adamw(adamw_groups)]
        if muon_groups:
            optimisers.append(Muon(muon_groups, dtype))
        return optimisers


class Muon(Optimizer):
    """Nesterov momentum, orthogonalised by Newton-Schulz iterations in `dtype` (Jordan et al., 2024).

    `torch.optim.Muon` takes no convolutions, and always computes in bfloat16, which many CPUs only emulate.
    """

    def __init__(self, param_groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(param_groups, {"lr": 0.0})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every weight that has a gradient. Weights of equal shape are orthogonalised as one batch."""
        for group in self.param_groups:
            weights_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                self._update_weights(weights, group["lr"], group["weight_decay"])

    def _update_weights(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        """Apply decoupled `weight_decay` and an orthogonalised step at `lr` to `weights`, which have one shape."""
        directions = torch.stack([self._update_momentum(weight).flatten(1) for weight in weights])
        step_size = lr * _ADAM_UPDATE_RMS * max(directions.shape[1:]) ** 0.5
        updates = orthogonalise_matrices(directions.to(self._dtype))
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(1 - lr * weight_decay)
            weight.sub_(update.reshape(weight.shape), alpha=step_size)

    def _update_momentum(self, weight: Tensor) -> Tensor:
        """Add the gradient of `weight` to its momentum, and return the Nesterov direction."""
        assert weight.grad is not None
        state = self.state[weight]
        if "momentum" not in state:
            state["momentum"] = torch.zeros_like(weight)
        state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        return torch.lerp(weight.grad, state["momentum"], _MOMENTUM)


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of [n, rows, columns] `matrices` near 1, by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:  # The transpose has the smaller Gram matrix.
        return orthogonalise_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


def _find_bias_free_weights(network: Network) -> set[Tensor]:
    """Return the weights of the ungrouped convolutions of `network` that have no bias."""
    convs = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    return {conv.weight for conv in convs if conv.bias is None and conv.groups == 1}
