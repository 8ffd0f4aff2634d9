"""Two optimisers that torch lacks: DeepFaceLab's AdaBelief, and Muon for convolutions."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

# The coefficients of aσ + bσ³ + cσ⁵. Applied in turn, they take singular values σ from [0.01, 1] into [0.7, 1.3].
# Each polynomial is the nearest to 1 over the range that the one before leaves.
QUINTICS = [(7.942, -22.287, 15.824), (3.588, -2.584, 0.489), (2.660, -1.913, 0.419)]


def usable_rate(optimiser: torch.optim.Optimizer, group: dict[str, Any]) -> Tensor:
    """The group's learning rate. If fp16's scaler has found an overflow, it is 0, and so are the gradients."""
    rate, overflow = torch.as_tensor(group["lr"]), getattr(optimiser, "found_inf", None)
    if overflow is None:
        return rate
    overflow = overflow > 0  # to branch on it, the host would have to wait for the device
    for weight in group["params"]:
        if weight.grad is not None:
            weight.grad.masked_fill_(overflow, 0)
    return rate * ~overflow


class AdaBelief(torch.optim.Optimizer):
    """m ← β₁m + (1 - β₁)g;  s ← β₂s + (1 - β₂)(g - m)²;  w ← w - lr·m / (√s + ε).

    As in DeepFaceLab, there is no bias correction. A step overwrites the gradients.
    """

    def __init__(
        self, weights: Iterable[Tensor], lr: float, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-6
    ) -> None:
        super().__init__(weights, {"lr": lr, "betas": betas, "eps": eps})
        self._step_supports_amp_scaling = True  # given unscaled gradients

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            (beta1, beta2), rate = group["betas"], usable_rate(self, group)
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(mean=torch.zeros_like(weight), spread=torch.zeros_like(weight))
                # On a CPU this is bound by memory bandwidth, so it works on pieces that fit in the cache.
                pieces = weight.numel() // 2**17 + 1 if weight.is_cpu else 1
                whole = weight, weight.grad, state["mean"], state["spread"]
                for w, g, m, s in zip(*(tensor.chunk(pieces) for tensor in whole), strict=True):
                    m.lerp_(g, 1 - beta1)
                    g.sub_(m)
                    s.mul_(beta2).addcmul_(g, g, value=1 - beta2)
                    w.addcdiv_(m, torch.sqrt(s, out=g).add_(group["eps"]).div_(rate), value=-1)


def inverse_root(gram: Tensor) -> Tensor:
    """Roughly G^(-1/2) for G = XXᵀ, (B, R, R): the product of three Newton-Schulz steps, X ← (a + bG + cG²)·X."""
    eye = torch.eye(gram.shape[1], device=gram.device)
    energy = gram.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-24
    gram, factors = gram / energy, list[Tensor]()  # as if X had a norm of 1
    for a, b, c in QUINTICS:
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(gram.baddbmm(gram, gram, beta=b, alpha=c).add_(eye, alpha=a))
    return reduce(torch.matmul, factors) * energy.rsqrt()


def orthogonalise(stacks: list[Tensor]) -> list[Tensor]:
    """Bring the singular values of each stack of matrices (B, R, C) near 1.

    Only their Gram matrices are iterated on. Those are small, so all of one size go in one batch.
    """
    grams = [x @ x.mT if x.shape[1] <= x.shape[2] else x.mT @ x for x in stacks]
    roots: dict[int, Tensor] = {}
    for size in {gram.shape[1] for gram in grams}:
        alike = {n: gram for n, gram in enumerate(grams) if gram.shape[1] == size}
        together = inverse_root(torch.cat(list(alike.values())))
        roots.update(zip(alike, together.split([len(gram) for gram in alike.values()]), strict=True))
    return [roots[n] @ x if x.shape[1] <= x.shape[2] else x @ roots[n] for n, x in enumerate(stacks)]


class Muon(torch.optim.AdamW):
    """Keller Jordan's Muon for the hidden layers' weights, and AdamW for the rest.

    A layer's gradient is dominated by a few directions. Muon orthogonalises the momentum, so that the rare
    directions learn as fast. Its step is scaled to Adam's size, and so one learning rate serves both.
    """

    def __init__(self, module: nn.Module, rate: float, weight_decay: float = 0.0) -> None:
        kinds = nn.Conv2d, nn.ConvTranspose2d, nn.Linear
        layers = [layer.weight for layer in module.modules() if isinstance(layer, kinds)]
        hidden = [weight for weight in layers if 8 < len(weight) <= 2048 and weight.shape[1] > 8]
        rest = [weight for weight in module.parameters() if not any(weight is other for other in hidden)]
        groups = [{"params": hidden, "weight_decay": weight_decay}, {"params": rest, "weight_decay": 0.0}]
        super().__init__(groups, rate, betas=(0.9, 0.98), fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        rate, weights = usable_rate(self, group), [weight for weight in group["params"] if weight.grad is not None]
        for weight in (weight for weight in weights if not self.state[weight]):
            self.state[weight] |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        grads, momenta, stacks = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights], []
        if weights:
            torch._foreach_lerp_(momenta, grads, 0.1)
            torch._foreach_lerp_(grads, momenta, 0.9)  # Nesterov momentum
        for grad in grads:
            rows = grad.movedim(1, -1)  # as channels-last weights lie in memory
            block = 64 if len(rows) % 64 == 0 and grad.ndim > 2 else len(rows)  # the cost grows with its square
            stacks.append(rows.reshape(len(rows) // block, block, -1))
        for weight, update in zip(weights, orthogonalise(stacks), strict=True):
            if group["weight_decay"]:
                weight.mul_(1 - rate * group["weight_decay"])
            rows = weight.movedim(1, -1)
            rows.addcmul_(update.view_as(rows), rate, value=-0.2 * max(update.shape[1:]) ** 0.5)
            weight.grad = None  # AdamW passes over it
        super().step()
