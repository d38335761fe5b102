"""Axes and the built-in parts, through the command and its workers."""

import csv
import json

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

QUICK = ("--device", "cpu", "--threads", 1, "--rounds", 1)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = nn.Linear(8, 8)
        self.register_buffer("order", torch.arange(8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x).index_select(1, self.order).float()

    @torch.jit.export
    def cube(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ones(x.size(0), x.size(0), x.size(0)).sum(0)


@pytest.fixture(autouse=True)
def script(tmp_path):
    torch.jit.script(Layer()).save(str(tmp_path / "layer.pt"))


def of_cells(results, key):
    return [cell["identity"][key] for cell in results["cells"]]


def test_named_sizes_go_through_shards_merge_and_resume(run, tmp_path):
    call = ("module", "layer.pt", "--input={batch}x8xf32", *QUICK, "--axis")
    for shard in (0, 1):
        run("torchlap", *call, "batch=1,2,4", "--shard", f"{shard}/2", "--out", shard)
    run("torchlap", "merge", "0/results.json", "1/results.json", "--out", "whole")
    cells = json.loads((tmp_path / "whole/results.json").read_text())["cells"]
    assert {cell["workload"]: cell["identity"]["inputs"] for cell in cells} == {
        f"forward batch={batch}": f"{batch}x8xf32" for batch in (1, 2, 4)
    }
    rows = list(csv.DictReader((tmp_path / "whole/results.csv").read_text().splitlines()))
    assert sorted(row["param:batch"] for row in rows) == ["1", "2", "4"]
    for row in rows:
        items = float(row["items_per_second"]) * float(row["median_time"])
        assert items == pytest.approx(int(row["param:batch"]))
    assert "Throughput: items/s" in (tmp_path / "whole/scaling.svg").read_text()

    again = ("--shard", "0/2", "--out", 0, "--resume")
    assert "workloads" in run("torchlap", *call, "batch=1,2,8", *again, status=2).stderr
    run("torchlap", *call, "batch=1,2,4", *again)
    assert (tmp_path / "0/scaling.svg").exists()


def test_a_point_that_runs_out_of_memory_is_one_skipped_cell(measure):
    call = ("layer.pt", "--function=cube", "--input={n}xf32", "--axis", "n=2,100000,4")
    cells = measure("torchlap", "module", *call, *QUICK)["cells"]
    assert [cell["status"] for cell in cells] == ["ok", "skipped", "ok"]
    assert cells[1]["reason"].startswith("out of memory")


def test_a_size_needs_an_axis_and_an_axis_a_reader(run, measure, tmp_path):
    refusal = run("torchlap", "module", "layer.pt", "--input={batch}x8xf32", *QUICK, status=2)
    assert "--axis batch=1,2,4" in refusal.stderr
    call = ("layer.pt", "--input=2x8xf32", "--axis", "batch=1,2", *QUICK)
    cells = measure("torchlap", "module", *call, status=1)["cells"]
    assert [cell["status"] for cell in cells] == ["unused", "unused"]
    assert not (tmp_path / "out/scaling.svg").exists()


def test_a_script_takes_every_part(measure):
    backends = "default,dtype=bf16,autocast=bf16,threads=2,inference_mode=on,autocast=fp16"
    results = measure(
        "torchlap", "module", "layer.pt", "--input=4x8xf32", "--backends", backends, *QUICK
    )
    assert results["cells"].pop()["status"] == "skipped"
    assert of_cells(results, "dtype") == ["fp32", "bf16", "fp32 with bf16 autocast", "fp32", "fp32"]
    assert of_cells(results, "threads") == [1, 1, 1, 2, 1]
    errors = [cell["metrics"]["error"]["value"] for cell in results["cells"]]
    assert [error > 5e-4 for error in errors] == [False, True, True, False, False]


def test_the_language_model_takes_parts_at_each_point(measure):
    backends = "native,native+dtype=bf16,native+autocast=bf16"
    axes = ("--axis", "prompt_length=3,5", "--shard", "0/2")
    call = ("llm", "--max-new-tokens=2", "--backends", backends)
    results = measure("torchlap", *call, *axes, *QUICK)
    assert of_cells(results, "dtype") == ["fp32", "bf16", "fp32 with bf16 autocast"] * 2
    wide, narrow = (cell["metrics"] for cell in results["cells"][:2])
    assert wide["prompt_tokens"]["value"] == 3
    assert narrow["weight_bytes"]["value"] < 0.6 * wide["weight_bytes"]["value"]


@pytest.mark.parametrize(
    ("arguments", "metric"),
    [
        ("diffusion --size 32 --steps 1 --batch-size 1 --axis batch=1,2", "images"),
        ("batching --prompt-length 8 --max-new-tokens 2 --axis samples=1,2", "requests"),
        ("kernels --input-file cases.txt --axis batch=1,2", "flops"),
        ("kernels --input-file convolution.txt --axis batch=1,2", "flops"),
    ],
)
def test_an_axis_scales_the_work(measure, tmp_path, arguments, metric):
    (tmp_path / "cases.txt").write_text("attention batch=7 heads=1 q=8 kv=8 dim=32\n")
    (tmp_path / "convolution.txt").write_text(
        "grouped_conv_fwd 0 1 0 1 1 0 1 2 1 7 4 4 3 3 8 8 1 1 1 1 1 1 1 1\n"
    )
    results = measure("torchlap", *arguments.split(), "--backends", "native", *QUICK)
    one, two = (cell["metrics"][metric]["value"] for cell in results["cells"])
    assert two == 2 * one


def test_a_suite_takes_named_sizes(measure, tmp_path):
    layer = {"name": "layer", "file": "layer.pt", "inputs": ["{batch}x8xf32"]}
    step = {"module": "layer", "inputs": ["x"], "outputs": ["x"]}
    twice = {"name": "twice", "inputs": {"x": "{batch}x8xf32"}, "steps": [step, step]}
    suite = {"format": 1, "modules": [layer], "pipelines": [twice]}
    (tmp_path / "suite.json").write_text(json.dumps(suite))
    results = measure("torchlap", "suite", "suite.json", "--axis", "batch=1,2", *QUICK)
    assert of_cells(results, "inputs") == ["1x8xf32", "2x8xf32"] * 2
    assert "Throughput: items/s" in (tmp_path / "out/scaling.svg").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        "diffusion --size 32 --steps 1 --batch-size 1",
        "batching --prompt-length 8 --max-new-tokens 2 --samples 2",
    ],
)
def test_diffusion_and_batching_take_another_precision(measure, arguments):
    backends = "native,native+dtype=bf16,native+autocast=bf16"
    results = measure("torchlap", *arguments.split(), "--backends", backends, *QUICK)
    assert of_cells(results, "dtype") == ["fp32", "bf16", "fp32 with bf16 autocast"]
    errors = [cell["metrics"]["error"]["value"] for cell in results["cells"]]
    assert [error > 5e-4 for error in errors] == [False, True, True]


def test_a_program_gets_a_second_copy_from_its_factory(measure):
    results = measure("example_custom_pipeline", "--backends", "default,dtype=bf16", *QUICK)
    assert of_cells(results, "dtype") == ["fp32", "bf16"] * 2
    assert any("second copy" in text for text in results["cells"][1]["warnings"])
