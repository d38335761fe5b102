"""Inputs of whole numbers whose spec gives no value."""

import json

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

QUICK = ("--device", "cpu", "--threads", 1, "--rounds", 2)


class Tokens(nn.Module):
    def __init__(self, rows=300):
        super().__init__()
        self.table = nn.Embedding.from_pretrained(torch.arange(rows * 4.0).view(rows, 4).sin())

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.table(ids)


class FirstToken(Tokens):
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.table(ids[:, :1]).expand(-1, ids.size(1), -1)


class Masked(Tokens):
    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.table(ids) * (mask + 1).unsqueeze(-1)


class IgnoresMask(Tokens):
    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.table(ids)


class OneColumn(nn.Module):
    def forward(self, index: torch.Tensor) -> torch.Tensor:
        return torch.ones(1, 1).gather(1, index)


@pytest.fixture
def script(tmp_path):
    def save(module, name=None):
        file = tmp_path / f"{name or type(module).__name__}.pt"
        torch.jit.script(module).save(str(file))
        return file

    return save


@pytest.fixture
def cells(measure):
    return lambda *arguments, **options: measure("torchlap", *arguments, *QUICK, **options)["cells"]


def statuses(cells):
    return [cell["status"] for cell in cells]


@pytest.mark.parametrize(
    "inputs",
    [
        ["--input=1x64xi64"],
        ["--input=2x8xi32", "--isolate=backend"],
        ["--input=1x{length}xi64", "--axis=length=8"],
    ],
)
def test_a_model_that_reads_one_token_is_wrong(cells, script, inputs):
    files = script(Tokens()), script(Tokens(), "same"), script(FirstToken())
    found = cells("module", *files, *inputs, status=1)
    assert statuses(found) == ["ok", "ok", "wrong"]
    assert found[0]["notes"]["inputs"] == "input 1 is drawn from 0 to 255"
    assert "constant_inputs" not in found[0]


@pytest.mark.parametrize("mask", ["1x8xi64", "1x8xi1"])
def test_a_model_that_ignores_its_mask_is_wrong(cells, script, mask):
    files = script(Masked()), script(IgnoresMask())
    found = cells("module", *files, "--input=1x8xi64", f"--input={mask}", status=1)
    assert statuses(found) == ["ok", "wrong"]
    assert found[0]["notes"]["inputs"].endswith("input 2 is drawn from 0 to 1")


def test_the_smallest_table_of_any_file_bounds_the_values(cells, script):
    found = cells("module", script(Tokens()), script(Tokens(20), "small"), "--input=1x64xi64")
    assert statuses(found) == ["ok", "ok"]
    assert {cell["notes"]["inputs"] for cell in found} == {"input 1 is drawn from 0 to 15"}


@pytest.mark.parametrize(
    ("module", "inputs"),
    [
        (OneColumn, ["--input=1x8xi64"]),
        (Tokens, ["--input=1x8xi64=3"]),
        (
            Tokens,
            ["--input=1x2xi64", "--expected=1x2x4xf32=0 .8415 .9093 .1411 0 .8415 .9093 .1411"],
        ),
    ],
)
def test_the_answer_says_that_inputs_were_constant(run, script, module, inputs):
    said = run("torchlap", "module", script(module()), *inputs, *QUICK).stdout
    assert "Inputs were constant" in said


def test_each_entry_of_a_suite_has_its_own_range(cells, script, tmp_path):
    modules = [
        {"name": name, "file": script(Tokens(rows), name).name, "inputs": ["1x8xi64"]}
        for name, rows in (("large", 300), ("small", 3))
    ]
    (tmp_path / "suite.json").write_text(json.dumps({"format": 1, "modules": modules}))
    assert [cell["notes"]["inputs"] for cell in cells("suite", tmp_path / "suite.json")] == [
        "input 1 is drawn from 0 to 255",
        "input 1 is drawn from 0 to 1",
    ]


def test_drawing_leaves_the_identity_that_gates_compare(cells, script):
    [cell] = cells("module", script(Tokens()), "--input=1x64xi64")
    assert cell["identity"]["inputs"] == "1x64xi64"
    assert cell["identity"]["whole.inputs"] == "input 1 is drawn from 0 to 255"


def test_an_entry_for_another_device_is_skipped_whatever_its_inputs(cells, script, tmp_path):
    here = {"name": "here", "file": script(Tokens()).name, "inputs": ["1x8xi64"]}
    there = here | {"name": "there", "devices": ["H100"], "inputs": ["1x8xi64", "@absent.npy"]}
    (tmp_path / "suite.json").write_text(json.dumps({"format": 1, "modules": [here, there]}))
    assert statuses(cells("suite", tmp_path / "suite.json")) == ["ok", "skipped"]
