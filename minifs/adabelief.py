"""AdaBelief, the optimiser of DeepFaceLab: Adam, scaled by how far gradients stray from their mean."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class AdaBelief(torch.optim.Optimizer):
    """m ← β₁m + (1 - β₁)g;  s ← β₂s + (1 - β₂)(g - m)²;  w ← w - rate·m / (√s + ε).

    As in DeepFaceLab, there is no bias correction. A step uses up the gradients.
    """

    def __init__(
        self,
        weights: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
    ) -> None:
        super().__init__(weights, {"lr": lr, "betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(mean=torch.zeros_like(weight), spread=torch.zeros_like(weight))
                # A CPU waits on its memory here, so it takes pieces that stay in its cache throughout.
                pieces = weight.numel() // 2**17 + 1 if weight.is_cpu else 1
                whole = weight, weight.grad, state["mean"], state["spread"]
                for w, g, m, s in zip(*(tensor.chunk(pieces) for tensor in whole), strict=True):
                    m.lerp_(g, 1 - beta1)
                    g.sub_(m)
                    s.mul_(beta2).addcmul_(g, g, value=1 - beta2)
                    w.addcdiv_(m, torch.sqrt(s, out=g).add_(group["eps"]), value=-group["lr"])
