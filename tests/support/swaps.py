"""A small model, and right kernels to swap into it."""

import torch
import torch.nn.functional as F
from torch import nn

import torchlap

X = torch.randn(2, 5, 64, generator=torch.Generator().manual_seed(1))


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(64) / 4)

    def forward(self, hidden):
        wide = hidden.float()
        scaled = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * scaled.to(hidden.dtype)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act = Norm(), nn.GELU()
        self.up, self.down = nn.Linear(64, 128), nn.Linear(128, 64)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


def blocks(dtype=torch.float32):
    torch.manual_seed(0)
    return nn.Sequential(*(Block() for _ in range(4))).to(dtype).eval()


def fused_norm(self, x):
    return F.rms_norm(x, (64,), self.weight, 1e-6)


def own_gelu(x):
    return x * 0.5 * (1 + torch.erf(x * 0.5**0.5))


def own_linear(x, weight, bias=None):
    return x @ weight.T + bias


def measure(run, *backends, gradients=False, **options):
    study = torchlap.Study("swaps", **{"rounds": 1, "console": False} | options)
    study.pipeline(torch.set_grad_enabled(gradients)(lambda workload: run()))
    return study.backends(["default", *backends]).workload("one").run()


def require_ok(results):
    reasons = {c.backend: c.reason for c in results.cells if c.status != "ok"}
    assert not reasons, reasons
