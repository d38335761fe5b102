"""No gate passes on results that are stale, or of other inputs, outputs or total time."""

import json
import shutil

import numpy as np
import pytest
import torch

QUICK = ["--device", "cpu", "--rounds", 1, "--out", "out"]
CHECK = ["torchlap", "check", "out/results.json", "--golden", "golden.json"]


@pytest.mark.parametrize(
    ("fault", "status"),
    [(["--frobnicate"], 2), (["--backends", "nope"], 2), (["--param", "load=crash"], 1)],
)
def test_a_benchmark_that_fails_to_start_fails_the_gates(run, tmp_path, fault, status):
    run("misbehaving", *QUICK)
    run(*CHECK, "--update", "--no-time")
    shutil.copy(tmp_path / "out/results.json", tmp_path / "old.json")
    run("misbehaving", *fault, *QUICK, status=status)
    run("torchlap", "report", "out/results.json", "--out", "out")
    assert "stale" in run(*CHECK, status=1).stdout
    run(*CHECK, "--update", status=1)
    run("torchlap", "compare", "old.json", "out/results.json", "--threshold", 5, status=1)
    run("misbehaving", *QUICK)
    run(*CHECK)


def test_results_of_a_program_that_has_changed_since_fail_the_gate(build, run, tmp_path):
    program = shutil.copy(build / "bin/misbehaving", tmp_path / "bench")
    run(program, *QUICK)
    run(*CHECK, "--update", "--no-time")
    run(*CHECK)
    program.write_text("a build that cannot start")
    assert "bench has changed" in run(*CHECK, status=1).stdout
    program.unlink()
    assert "bench has changed" in run(*CHECK, status=1).stdout
    shutil.copytree(tmp_path / "out", tmp_path / "artifact")
    run("torchlap", "check", "artifact/results.json", "--golden", "golden.json")


def test_an_edit_anywhere_in_a_large_input_fails_the_gate(run, tmp_path):
    class Count(torch.nn.Module):
        def forward(self, x):
            return x[:4] + 1

    torch.jit.script(Count()).save(tmp_path / "model.pt")
    values = np.zeros(5 << 20, dtype=np.float32)
    np.save(tmp_path / "x.npy", values)
    module = ["torchlap", "module", "model.pt", "--input", "@x.npy", *QUICK]
    run(*module)
    run(*CHECK, "--update", "--no-time")
    values[6000:13500] = 1
    np.save(tmp_path / "x.npy", values)
    run(*module)
    assert "inputs is 'digest" in run(*CHECK, status=1).stdout

    # A golden with only the sampled digest gates as it did.
    golden = json.loads((tmp_path / "golden.json").read_text())
    ((entry,),) = golden["devices"].values()
    del entry["identity"]["whole.inputs"]
    (tmp_path / "golden.json").write_text(json.dumps(golden))
    run(*CHECK)


def test_a_model_that_computes_something_else_fails_the_gates(build, run, tmp_path):
    run("misbehaving", *QUICK)
    run(*CHECK, "--update", "--no-time")
    shutil.copy(tmp_path / "out/results.json", tmp_path / "old.json")
    (tmp_path / "wrong").symlink_to(build / "bin/misbehaving")
    run(tmp_path / "wrong", *QUICK)
    assert "has changed by about 50%" in run(*CHECK, status=1).stdout
    compare = ["torchlap", "compare", "old.json", "out/results.json", "--threshold", 10000]
    assert "has changed by about 50%" in run(*compare, status=1).stderr
    assert "No verdict" not in run(*compare, "--ignore", "outputs").stdout
    run(*CHECK, "--update")


def test_slow_calls_fail_the_gates_on_stored_results(run, tmp_path):
    def store(name, samples):
        cell = {"workload": "w", "backend": "a", "status": "ok", "samples_s": samples}
        cell["rounds"] = list(range(len(samples)))
        results = {"format": 1, "study": "s", "complete": True, "environment": {"device": "cpu"}}
        (tmp_path / name).write_text(json.dumps({**results, "cells": [cell]}))
        return name

    check = ["torchlap", "check", "--golden", "golden.json"]
    run(*check, store("even.json", [1] * 30), "--update")
    run(*check, store("disturbed.json", [1] * 29 + [6]))
    assert "mean_time" in run(*check, store("tail.json", [1, 1, 1, 1, 6] * 6), status=1).stdout
    run("torchlap", "compare", "even.json", "disturbed.json", "--threshold", 5)
    compare = ["torchlap", "compare", "even.json", "tail.json", "--threshold", 5]
    assert "estimate of time +86.2%" in run(*compare, status=1).stderr
