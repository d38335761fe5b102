"""Kernels under pytest."""

import torch
from kernels_in_python import flex, plain_attention

from torchlap.testing import assert_conforms


def test_plain_attention() -> None:
    assert_conforms(plain_attention, dtypes=[torch.float32], head_dims=[64])


def test_flex_attention() -> None:
    # FlexAttention is traced anew for each shape, so these are a few chosen cases.
    cases = ["heads=4 kv_heads=2 q=33 kv=65 causal=top_left", "batch=2 q=1 kv=40 dtype=bf16"]
    assert_conforms(flex, cases=cases)
