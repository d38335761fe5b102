"""A run that was stopped is kept, and is resumed only by the code that began it."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from support.processes import hanging_worker

STUDY = ["--param", "workloads=3", "--rounds", "2"]


def statuses(folder):
    return [cell["status"] for cell in json.loads((folder / "results.json").read_text())["cells"]]


def stop_midway(program, out, number=signal.SIGINT, **env):
    env = {**os.environ, **env, "HANG_ON": "w1"}
    with subprocess.Popen([program, *STUDY, "--out", out], env=env) as parent:
        hanging_worker(out / "worker.log")
        parent.send_signal(number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_starting_again_keeps_the_stopped_run(build, run, tmp_path, number):
    out = tmp_path / "out"
    stop_midway(build / "bin/misbehaving", out, number)
    run("misbehaving", "--backends", "nope", "--out", out, status=2)
    said = run("misbehaving", *STUDY, "--out", out).stderr
    assert f"is kept in {out}/stopped-1" in said
    assert statuses(out) == ["ok"] * 3
    assert statuses(out / "stopped-1") == ["ok", "pending", "pending"]
    assert "hanging" in (out / "stopped-1/worker.log").read_text()
    said = run("misbehaving", *STUDY, "--out", out / "stopped-1", "--resume").stderr
    assert "1 of 3 cells are kept" in said
    assert "is kept in" not in run("misbehaving", *STUDY, "--out", out).stderr


def test_resume_refuses_a_rebuilt_program_and_takes_a_moved_one(build, run, tmp_path):
    program = shutil.copy(build / "bin/misbehaving", tmp_path / "bench")
    stop_midway(program, tmp_path / "out")
    moved = shutil.copy(program, tmp_path / "moved")
    program.write_bytes(program.read_bytes() + b"rebuilt")
    resume = [*STUDY, "--out", "out", "--resume"]
    assert "bench has changed" in run(program, *resume, status=2).stderr
    program.rename(tmp_path / "other")
    assert "the program has changed" in run(tmp_path / "other", *resume, status=2).stderr
    assert "1 of 3 cells are kept" in run(moved, *resume).stderr


def test_resume_refuses_a_library_that_was_loaded_in_any_way(build, run, tmp_path):
    libraries = [tmp_path / folder / "libmine.so" for folder in ("a", "b")]
    code = (build / "lib/libexample_tiled_cpu.so").read_bytes()
    for library in libraries:
        library.parent.mkdir()
        library.write_bytes(code + library.parent.name.encode())
    stop_midway(build / "bin/misbehaving", tmp_path / "out", LD_PRELOAD=str(libraries[0]))
    resume = ["misbehaving", *STUDY, "--out", "out", "--resume"]
    said = run(*resume, env={"LD_PRELOAD": str(libraries[1])}, status=2).stderr
    assert "b/libmine.so has changed" in said
    libraries[0].write_bytes(code)
    assert "a/libmine.so has changed" in run(*resume, status=2).stderr


@pytest.mark.parametrize("isolate", ["worker", "backend", "none"])
def test_main_honours_a_study_s_stop_and_console(run, tmp_path, isolate):
    asked = ["--param", "stop_on=w1", "--param", "console=off", "--isolate", isolate]
    done = run("misbehaving", *STUDY, *asked, "--out", "out", status=1)
    assert statuses(tmp_path / "out") == ["ok", "pending", "pending"]
    assert done.stdout + done.stderr == "my reporter saw 3 cells\n"


def test_one_task_of_an_array_says_which_shard_it_is(build, run, tmp_path):
    def task(program, number):
        env = {"SLURM_ARRAY_TASK_ID": str(number), "SLURM_ARRAY_TASK_COUNT": "2"}
        return run(program, *STUDY, "--out", "out", env=env).stdout

    assert "This is only shard 1/2 of the study" in task("misbehaving", 1)
    assert json.loads((tmp_path / "out/shard-1/results.json").read_text())["shard"] == "1/2"

    rebuilt = shutil.copy(build / "bin/misbehaving", tmp_path / "rebuilt")
    rebuilt.write_bytes(rebuilt.read_bytes() + b"rebuilt")
    task(rebuilt, 0)
    parts = [f"out/shard-{number}/results.json" for number in (0, 1)]
    assert "two versions" in run("torchlap", "merge", *parts, "--out", "all", status=2).stderr
