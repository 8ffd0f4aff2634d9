"""Tiny recipes for testing the loop. Run as a script, it trains one: toys.py NAME FOLDER key=value ..."""

import atexit
import os
import socket
import subprocess
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from minifs.settings import Settings, assignments, change
from minifs.training import Recipe, fit, seeded

SETTINGS = Settings(steps=6, batch=4, rate=1e-2, warmup_steps=2, decay_steps=6, device="cpu")


class Supervised(Recipe):
    """BatchNorm, dropout, AdamW, a frozen expert and a metric."""

    method = "toy"

    def __init__(self, **changes):
        super().__init__(change(SETTINGS, **changes))
        with seeded(self.settings.seed):
            layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1), nn.Conv2d(8, 2, 3)
            self.network = nn.Sequential(*layers)
            self.expert = nn.Sequential(nn.Conv2d(3, 2, 5), nn.BatchNorm2d(2)).requires_grad_(False)

    def optimisers(self):
        return {"network": torch.optim.AdamW(self.network.parameters(), self.settings.rate, fused=True)}

    def batch(self, step):
        return {"images": torch.randn(self.settings.batch, 3, 8, 8)}

    def losses(self, batch, optimiser):
        error = self.fast(self.network, batch["images"]) - self.expert(batch["images"])
        return {"mse": error.square().mean(), "worst": error.detach().abs().max()}

    def preview(self):
        return self.network(torch.rand(1, 3, 20, 20))[0, :1].sigmoid().expand(3, -1, -1)


class GAN(Recipe):
    method = "gan"

    def __init__(self, **changes):
        super().__init__(change(SETTINGS, **changes))
        with seeded(self.settings.seed):
            self.network = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 1))
            self.critic = nn.Sequential(nn.Conv2d(3, 8, 3), nn.LeakyReLU(0.2), nn.Conv2d(8, 1, 3))

    def optimisers(self):
        parts = {"generator": self.network, "critic": self.critic}
        return {
            name: torch.optim.Adam(part.parameters(), self.settings.rate, fused=True) for name, part in parts.items()
        }

    def batch(self, step):
        return {"noise": torch.randn(self.settings.batch, 2, 6, 6), "real": torch.rand(self.settings.batch, 3, 6, 6)}

    def losses(self, batch, optimiser):
        if optimiser == "generator":
            batch["fake"] = self.fast(self.network, batch["noise"])
            return {"fool": F.softplus(-self.fast(self.critic, batch["fake"])).mean()}
        real, fake = self.fast(self.critic, torch.cat([batch["real"], batch["fake"].detach()])).chunk(2)
        return {"real": F.softplus(-real).mean(), "fake": F.softplus(fake).mean()}


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def train_without_end(out):
    fit(Supervised(steps=100_000, save_seconds=0), out)


def on_two_processes(*command):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run([sys.executable, "-m", *launch, *map(str, command)], check=True, timeout=300)


def fail_if_threads_outlive_the_group():
    """One that is still running when Python ends can abort the process."""
    if any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")):
        os._exit(3)


if __name__ == "__main__":
    atexit.register(fail_if_threads_outlive_the_group)
    fit({"supervised": Supervised, "gan": GAN}[sys.argv[1]](**assignments(sys.argv[3:])), sys.argv[2])
