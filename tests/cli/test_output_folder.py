"""The output folder holds one run, and output that is lost is reported."""

import json
import os
import signal
import subprocess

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
    ours = {"images/single/native-1.png", "results.json.12-0.tmp", "worker.log"}
    theirs = {"images/single/mine.png", "traces/mine.json", "notes.12-0.tmp", "errors.svg"}
    for name in ours | theirs:
        (out / name).parent.mkdir(exist_ok=True, parents=True)
        (out / name).write_text("x")
    ours |= {"traces/single.native.json", "traces/single.native.md", "junit.xml", "job_summary.md"}
    before = files_in(out)
    assert ours <= before

    run("misbehaving", *QUICK, "--backends", "nope", "--out", out, status=2)
    assert files_in(out) == before
    run("misbehaving", *QUICK, "--out", out)
    assert not ours & files_in(out)
    assert {*theirs, "golden.json"} <= files_in(out)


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
