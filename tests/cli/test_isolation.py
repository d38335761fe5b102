import json
import os
import resource
import signal
import subprocess

import pytest
from support.processes import hanging_worker, is_running, wait_for


def statuses(results):
    return [cell["status"] for cell in results["cells"]]


def test_a_crash_a_hang_and_a_flood_each_cost_only_their_own_cell(measure, tmp_path):
    backends = "ms=20,do=crash,do=crash_late,do=exit,do=hang,do=flood"
    results = measure(
        "misbehaving", "--backends", backends, "--timeout", 5, "--rounds", 60, status=1
    )
    assert statuses(results) == ["ok", "crashed", "crashed", "crashed", "timeout", "ok"]
    assert "SIGSEGV" in results["cells"][1]["reason"]
    assert "my last words" in results["cells"][1]["reason"]
    assert [c["verdict"] for c in results["comparisons"]] == ["faster"]
    assert 1e6 < (tmp_path / "out/worker.log").stat().st_size < 17 * 2**20


def test_output_is_logged_and_shown_on_request_and_a_studys_reporter_runs(run):
    arguments = ["misbehaving", "--backends", "do=flood", "--rounds", 1]
    quiet = run(*arguments).stdout
    assert "xxxx" not in quiet
    assert quiet.count("my reporter saw 1 cells") == 1
    assert "xxxx" in run(*arguments, "--show-output").stdout


def test_a_crash_before_the_study_exists_is_one_message(run):
    done = run("misbehaving", "--param", "load=crash", status=1)
    assert "while loading" in done.stderr
    assert "SIGABRT" in done.stderr


def test_a_process_for_each_backend_sets_its_environment_and_is_unpaired(measure):
    backends = "default,env.WORD=hello,env.WORD=wrong"
    results = measure(
        "misbehaving", "--isolate", "backend", "--backends", backends, "--rounds", 9, status=1
    )
    assert statuses(results) == ["ok", "ok", "wrong"]
    assert [cell["notes"]["word"] for cell in results["cells"]] == ["", "hello", "wrong"]
    assert len({cell["notes"]["pid"] for cell in results["cells"]}) == 3
    (comparison,) = results["comparisons"]
    assert not comparison["paired"]
    assert (comparison["verdict"], comparison["interval"]) == ("unresolved", [None, None])


def test_restarts_give_separate_processes_a_verdict(measure):
    arguments = ["--isolate", "backend", "--max-launches", 7, "--rounds", 3]
    results = measure("misbehaving", *arguments, "--backends", "ms=40,ms=2")
    assert sorted(set(results["cells"][0]["launches"])) == list(range(7))
    assert results["comparisons"][0]["verdict"] == "faster"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_leaves_whole_results_and_no_worker(
    build, measure, run, tmp_path, number, status
):
    arguments = ["--param", "workloads=3", "--backends", "ms=1,ms=2", "--rounds", "2"]
    out = tmp_path / "out"
    command = [build / "bin/misbehaving", *arguments, "--out", out]
    with subprocess.Popen(command, env={**os.environ, "HANG_ON": "w1"}) as parent:
        worker = hanging_worker(out / "worker.log")
        parent.send_signal(number)
    assert parent.returncode == status
    wait_for(lambda: not is_running(worker))
    before = json.loads((out / "results.json").read_text())
    assert not before["complete"]
    assert statuses(before) == ["ok"] * 2 + ["pending"] * 4

    refused = run("misbehaving", *arguments, "--seed", 1, "--resume", "--out", out, status=2)
    assert "seed" in refused.stderr
    after = measure("misbehaving", *arguments, "--resume")
    assert after["complete"]
    assert after["cells"][0]["samples_s"] == before["cells"][0]["samples_s"]
    assert after["environment"]["run_id"] == before["environment"]["run_id"]


def test_a_full_disk_leaves_whole_results_and_resumes(build, measure, tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (16384, 16384))

    arguments = ["--param", "workloads=20", "--rounds", "3"]
    command = [build / "bin/misbehaving", *arguments, "--out", tmp_path / "out"]
    done = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert done.returncode == 1
    assert "cannot write" in done.stdout
    before = json.loads((tmp_path / "out/results.json").read_text())
    assert not before["complete"]
    after = measure("misbehaving", *arguments, "--resume")
    assert statuses(after) == ["ok"] * 20
    assert len({cell["notes"]["pid"] for cell in after["cells"]}) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--budget", "-1"], "at least 0"),
        (["--threads", "two"], "whole number"),
        (["--isolate", "maybe"], "worker, backend, none"),
        (["--backends", "default,"], "empty"),
        (["--backends", "nope"], "flash_varlen"),
        (["--device", "cuda:99"], "not available"),
        (["--dtype", "fp7"], "fp7"),
        (["--load", "absent.so"], "absent.so"),
        (["--param", "wrokloads=2"], "wrokloads"),
        (["--shard", "2/2"], "I/N"),
        (["--out", "/dev/null/x"], "/dev/null/x"),
        (["--frobnicate"], "--frobnicate"),
    ],
)
def test_bad_usage_is_one_message_and_leaves_nothing(run, tmp_path, arguments, cause):
    done = run("misbehaving", *arguments, status=2)
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert "misbehaving: misbehaving" not in done.stderr
    assert not list(tmp_path.iterdir())
