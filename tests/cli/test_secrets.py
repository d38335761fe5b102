"""The value of a secret-like name is never stored, printed or put in a file name."""

import json

import pytest

SECRET = "hf_0wTellNoOne"


def assert_kept_secret(folder, *runs):
    for done in runs:
        assert SECRET not in done.stdout + done.stderr
    for path in folder.rglob("*"):
        assert SECRET not in path.name
        assert path.is_dir() or SECRET.encode() not in path.read_bytes(), path


def test_a_secret_reaches_the_worker_and_no_file(run, tmp_path):
    backends = f"ms=1+env.HF_TOKEN={SECRET},ms=1+env.HF_TOKEN={SECRET}2"
    bench = ["misbehaving", "--isolate", "backend", "--rounds", 1, "--trace", "--out", "out"]
    check = ["torchlap", "check", "out/results.json", "--golden", "golden.json"]
    runs = [
        run(*bench, "--backends", backends, "--require", backends.split(",")[0]),
        run(*bench, "--backends", backends, "--resume"),
        run(*check, "--update", "--no-time"),
        run("torchlap", "report", "out/results.json", "--benchmark-dir", "history"),
    ]
    cells = json.loads((tmp_path / "out/results.json").read_text())["cells"]
    names = [cell["backend"] for cell in cells]
    assert names == ["ms=1+env.HF_TOKEN=***", "ms=1+env.HF_TOKEN=***#2"]
    assert_kept_secret(tmp_path, *runs)

    telling = run(*bench, "--backends", f"do=tell+env.HF_TOKEN={SECRET}", "--show-output", status=1)
    assert "signing in with ***" in (tmp_path / "out/worker.log").read_text()
    assert "the server refused ***" in telling.stdout
    assert_kept_secret(tmp_path, telling)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--backends", f"env.HF_TOKEN={SECRET}"], 1),
        (["--backends", f"api_key={SECRET}"], 1),
        (["--backends", f"env.AWS_SECRET_ACCESS_KEY=abc+{SECRET}"], 2),
        (["--backends", f"env.HTTPS_PROXY=http://me:{SECRET}@localhost"], 1),
        (["--param", f"hf_token={SECRET}"], 2),
        (["--axis", f"password=short,{SECRET}"], 2),
        (["--hf-token", SECRET], 2),
    ],
)
def test_no_other_way_of_giving_one_shows_it(run, tmp_path, arguments, status):
    assert_kept_secret(tmp_path, run("misbehaving", *arguments, "--rounds", 1, status=status))


def test_an_inherited_secret_stays_out_of_logs_and_reasons(run, tmp_path):
    env = {"HF_TOKEN": SECRET + "AndItsTail"}
    assert_kept_secret(tmp_path, run("misbehaving", "--backends", "do=tell", env=env, status=1))


def test_files_that_hold_one_still_gate_and_lose_it_when_written_again(run, tmp_path):
    backend = f"native+env.HF_TOKEN={SECRET}"
    cell = {"workload": "w", "backend": backend, "status": "ok", "samples_s": [1], "rounds": [0]}
    environment = {"device": "cpu", "command": f"bench --backends {backend}"}
    results = {"format": 1, "study": "s", "complete": True, "environment": environment}
    (tmp_path / "old.json").write_text(json.dumps({**results, "cells": [cell]}))
    golden = {
        "format": 1,
        "devices": {"cpu": [{"workload": "w", "backend": backend, "time_ms": 1e3}]},
    }
    (tmp_path / "golden.json").write_text(json.dumps(golden))
    check = ["torchlap", "check", "old.json", "--golden", "golden.json"]
    runs = [
        run(*check),
        run(*check, "--update"),
        run("torchlap", "report", "old.json", "--out", "o"),
    ]
    (tmp_path / "old.json").unlink()
    assert_kept_secret(tmp_path, *runs)
