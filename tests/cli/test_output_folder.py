"""The output folder holds one run, and output that is lost is reported."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.processes import hanging_worker

QUICK = ["--device", "cpu", "--rounds", "1", "--isolate", "none"]


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_a_folder_is_locked_and_a_cell_killed_from_outside_is_tried_again(build, measure, tmp_path):
    arguments = ["--backends", "ms=1,ms=2", "--rounds", "2"]
    command = [build / "bin/misbehaving", *arguments, "--out", tmp_path / "out"]
    with subprocess.Popen(command, env={**os.environ, "HANG_ON": "w0"}) as first:
        worker = hanging_worker(tmp_path / "out/worker.log")
        second = subprocess.run(command, capture_output=True, text=True, timeout=60)
        os.kill(worker, signal.SIGKILL)
        os.kill(hanging_worker(tmp_path / "out/worker.log", after=worker), signal.SIGSEGV)
    assert (first.returncode, second.returncode) == (1, 2)
    assert "another run has locked the folder" in second.stderr
    (comparison,) = measure("misbehaving", *arguments, "--resume")["comparisons"]
    assert comparison["observations"] == 2


def test_a_cell_that_crashed_by_itself_is_not_tried_again(measure):
    arguments = ["misbehaving", "--backends", "default,do=crash", "--rounds", 1]
    before = measure(*arguments, status=1)
    assert measure(*arguments, "--resume", status=1)["cells"] == before["cells"]


def test_an_earlier_run_s_files_are_removed_and_no_others(run, tmp_path):
    out = tmp_path / "out"
    image = ["--backends", "native", "--size", 32, "--steps", 1, "--prompt", "a", "--trace"]
    run("torchlap", "diffusion", *QUICK, *image, "--out", out)
    run("torchlap", "check", out / "results.json", "--golden", out / "golden.json", "--update")
    ours = {"images/single/native-1.png", "results.json.12-0.tmp"}
    theirs = {"images/single/mine.png", "traces/mine.json", "notes.12-0.tmp", "errors.svg"}
    for name in ours | theirs:
        (out / name).parent.mkdir(exist_ok=True, parents=True)
        (out / name).write_text("x")
    (out / "worker.log").write_text("[torchlap: what the pipeline printed]\nx")
    ours |= {"worker.log"}
    ours |= {"traces/single.native.json", "traces/single.native.md", "junit.xml", "job_summary.md"}
    before = files_in(out)
    assert ours <= before

    run("misbehaving", *QUICK, "--backends", "nope", "--out", out, status=2)
    assert files_in(out) == before | {"results.stale"}
    run("misbehaving", *QUICK, "--out", out)
    assert not {*ours, "results.stale"} & files_in(out)
    assert {*theirs, "golden.json"} <= files_in(out)


OWN_NAMES = ["results.json", "results.csv", "results.md", "report.html", "journal.jsonl"]
OWN_NAMES += ["worker.log", "times.png", "times.svg", "speedups.png"]


@pytest.mark.parametrize("after_a_run", [False, True])
@pytest.mark.parametrize("name", OWN_NAMES)
def test_a_user_s_file_is_never_replaced(run, tmp_path, name, after_a_run):
    command = ["misbehaving", "--backends", "ms=1,ms=2", "--rounds", 1, "--out", "."]
    if after_a_run:
        run(*command)
    (tmp_path / name).write_text("## mine\n")
    assert f"{name} would be replaced" in run(*command, status=2).stderr
    assert (tmp_path / name).read_text() == "## mine\n"
    assert after_a_run or files_in(tmp_path) == {name}


def test_a_user_s_trace_and_junit_are_never_replaced(run, tmp_path):
    (tmp_path / "traces").mkdir()
    (tmp_path / "traces/w0.default.json").write_text("mine")
    command = ["misbehaving", *QUICK, "--trace", "--out"]
    assert "would be replaced" in run(*command, ".", status=2).stderr
    run(*command, "out")
    (tmp_path / "out/junit.xml").write_text("mine")
    check = ["torchlap", "check", "out/results.json", "--golden", "golden.json", "--update"]
    assert "would be replaced" in run(*check, status=2).stderr
    assert (tmp_path / "out/junit.xml").read_text() == "mine"


def test_a_folder_of_an_earlier_release_is_still_ours(run, tmp_path):
    for name in ("results.json", "journal.jsonl"):
        shutil.copy(Path(__file__).parents[1] / "data/format-1" / name, tmp_path)
    (tmp_path / "results.md").write_text("## llm\n")
    (tmp_path / "worker.log").write_text("what it printed\n")
    for _ in range(2):
        run("misbehaving", "--backends", "do=log", "--rounds", 1, "--out", ".")
    assert (tmp_path / "results.md").read_text().startswith("## misbehaving")


def test_no_output_lands_on_an_input(run, tmp_path):
    for side in ("old", "new"):
        run("misbehaving", *QUICK, "--out", side)
    (tmp_path / "cases.txt").write_text("attention batch=1 heads=2 q=16 kv=16 dim=32\n")
    (tmp_path / "prompts.txt").write_text("a cat\n")
    before = {name: (tmp_path / name).read_bytes() for name in files_in(tmp_path)}
    for command in (
        ["compare", "old/results.json", "new/results.json", "--out", "new"],
        ["merge", "new/results.json", "--out", "new/../new"],
        ["kernels", "--input-file=cases.txt", "--capture-cases", "./cases.txt", *QUICK],
        ["llm", "--capture-cases", "prompts.txt", *QUICK],
    ):
        assert "would" in run("torchlap", *command, status=2).stderr
    assert {name: (tmp_path / name).read_bytes() for name in files_in(tmp_path)} == before


def test_a_shorter_sweep_leaves_no_row_of_a_longer_one(run, tmp_path):
    sweep = ["batching", *QUICK, "--sweep", "rows.txt", "--max-new-tokens", 1, "--out", "out"]
    (tmp_path / "rows.txt").write_text("--samples 1\n" * 3)
    run("torchlap", *sweep)
    (tmp_path / "out/row-3/mine.txt").write_text("x")
    (tmp_path / "rows.txt").write_text("--samples 1\n")
    run("torchlap", *sweep)
    assert not (tmp_path / "out/row-2").exists()
    assert files_in(tmp_path / "out/row-3") == {"mine.txt"}
    assert (tmp_path / "out/row-1/results.json").exists()


@pytest.mark.parametrize("fault", [["--golden", "absent.json"], ["--tolerance", "0.5"], ["--what"]])
def test_a_gate_that_cannot_run_leaves_no_passing_report(run, tmp_path, fault):
    cell = {"workload": "w", "backend": "a", "status": "ok", "samples_s": [1], "rounds": [0]}
    results = {"format": 1, "study": "s", "complete": True, "environment": {"device": "cpu"}}
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.json").write_text(json.dumps({**results, "cells": [cell]}))
    check = ["torchlap", "check", "--golden", "golden.json", "out/results.json"]
    run(*check, "--update")
    assert "junit.xml" in files_in(tmp_path / "out")
    run(*check, *fault, status=2)
    assert files_in(tmp_path / "out") == {"results.json"}


def test_another_tool_s_junit_stays(run, tmp_path):
    (tmp_path / "junit.xml").write_text('<testsuites><testsuite name="pytest"/></testsuites>')
    run("torchlap", "check", "absent.json", "--golden", "golden.json", status=2)
    assert (tmp_path / "junit.xml").exists()


def test_a_closed_pipe_loses_no_file(build, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [build / "bin/misbehaving", *QUICK, "--out", tmp_path]
    status = subprocess.run(command, stdout=writer, stderr=writer, timeout=60).returncode
    os.close(writer)
    assert status == 1
    assert json.loads((tmp_path / "results.json").read_text())["complete"]
    assert (tmp_path / "report.html").exists()


def test_output_and_traces_that_cannot_be_written_are_reported(build, run, tmp_path):
    command = [build / "bin/misbehaving", *QUICK, "--out", tmp_path]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, timeout=60)
    assert done.returncode == 1
    assert "cannot write to standard output" in done.stderr
    (tmp_path / "traces").write_text("a file")
    traced = run("misbehaving", *QUICK, "--trace", "--out", tmp_path, status=1)
    assert "cannot trace" in traced.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["llm", "--rounds", 10**12], "at most 10000000"),
        (["batching", "--request-rate", 1e-300], "at least 0.001"),
        (["batching", "--request-rate", 1e300], "at most"),
        (["\x1b[2J"], r"'\u001b[2J'"),
        (["report", "a\x1b[2J\nPassed"], r"a\u001b[2J\nPassed"),
    ],
)
def test_absurd_values_are_refused_and_messages_escape_control_characters(run, arguments, cause):
    assert cause in run("torchlap", *arguments, status=2).stderr
