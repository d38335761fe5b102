"""Files that release 0.2 wrote, from one run of `llm` and one saved call."""

import json
import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).resolve().parents[1] / "data/release-0.2/stored"


@pytest.fixture(autouse=True)
def copies(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def test_its_results_open_whole(run, tmp_path):
    run("torchlap", "merge", "results.json", "--out", "merged")
    old = json.loads((STORED / "results.json").read_text())
    new = json.loads((tmp_path / "merged/results.json").read_text())
    for key in ("cells", "comparisons"):
        for before, after in zip(old[key], new[key], strict=True):
            assert {name: after[name] for name in before} == before
    assert new["choices"] == {"single": "native", "batch": None}
    assert "Keep native for single" in run("torchlap", "report", "results.json").stdout


def test_its_golden_file_passes_its_results_and_fails_slower_ones(run, tmp_path):
    run("torchlap", "check", "results.json", "--golden", "golden.json")
    results = json.loads((STORED / "results.json").read_text())
    results["cells"][0]["samples_s"] = [2 * time for time in results["cells"][0]["samples_s"]]
    (tmp_path / "results.json").write_text(json.dumps(results))
    run("torchlap", "check", "results.json", "--golden", "golden.json", status=1)


def test_its_history_grows(measure, tmp_path):
    flags = ("--max-new-tokens=2", "--rounds=1", "--backends=native", "--benchmark-dir=.")
    measure("torchlap", "llm", *flags)
    for name in ("inference_metrics.csv", "inference_metrics.json"):
        assert (tmp_path / name).stat().st_size > (STORED / name).stat().st_size
    old, new = (
        json.loads((folder / "inference_metrics.json").read_text())["runs"]
        for folder in (STORED, tmp_path)
    )
    assert new[: len(old)] == old


@pytest.mark.parametrize("file", ["cases.txt", "call.safetensors"])
def test_its_cases_and_its_saved_call_run(measure, file):
    results = measure("torchlap", "kernels", "--input-file", file, "--backends=math", "--rounds=1")
    assert {cell["status"] for cell in results["cells"]} == {"ok"}
