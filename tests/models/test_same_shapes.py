"""The GPU bundle's comparison with transformers and diffusers, here on the CPU."""

import json
import sys
from pathlib import Path

import pytest
from support.commands import call

SCRIPT = Path(__file__).resolve().parents[2] / "bench/peers/same_shapes.py"
TINY_GPT2 = {"model_type": "gpt2", "n_layer": 1, "n_head": 2, "n_embd": 16, "vocab_size": 300}
pytestmark = pytest.mark.reference


def workloads_with_a_ratio(table):
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    return [row[0] for row in rows if float(row[3]) > 0]


def test_transformers(measure, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({**TINY_GPT2, "n_positions": 64}))
    flags = "--random-weights --backends native --max-new-tokens 3 --rounds 1 --device cpu"
    measure("torchlap", "llm", "--checkpoint", tmp_path, *flags.split())
    table = call(sys.executable, SCRIPT, tmp_path / "out", "--config", tmp_path)
    assert workloads_with_a_ratio(table) == ["single", "batch"]


def test_diffusers(measure, tmp_path):
    measure("torchlap", "diffusion", "--backends", "native", "--rounds", 1, "--device", "cpu")
    assert workloads_with_a_ratio(call(sys.executable, SCRIPT, tmp_path / "out")) == ["single"]
