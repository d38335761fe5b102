import json
import os
import re
import socket
import subprocess
import sys
from itertools import groupby

from support.processes import hanging_worker, is_running, wait_for


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(build, out, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    program = [build / "bin/misbehaving", "--device", "cpu", "--out", out, *arguments]
    return subprocess.run(
        [*launcher, *loopback, *program], capture_output=True, text=True, timeout=180
    )


def test_the_slowest_rank_is_the_time_and_one_rank_writes(build, tmp_path):
    done = torchrun(build, tmp_path, "--backends", "default,do=nothing", "--rounds", "5")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("my reporter saw") == 1
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["environment"]["ranks"] == 2
    for cell in results["cells"]:
        assert min(cell["samples_s"]) >= 0.02
        assert cell["metrics"]["rank_0_time"]["value"] < cell["metrics"]["rank_1_time"]["value"]
        assert cell["notes"]["straggler"].startswith("rank 1")


def test_no_rank_starts_a_sample_before_the_others_have_ended_the_last(build, tmp_path):
    done = torchrun(build, tmp_path, "--backends", "do=log_a,do=log_b", "--rounds", "8")
    assert done.returncode == 0, done.stderr
    logs = [(tmp_path / f"worker-{rank}.log").read_text() for rank in "01"]

    def changes_of_backend(log):
        calls = sorted((int(at), name) for at, name in re.findall(r"(\d+) (log_.)", log))
        return len(list(groupby(name for _, name in calls)))

    # Rank 0 is five times quicker. If it ran ahead, its calls would fall among the other backend's.
    assert changes_of_backend(logs[0] + logs[1]) == changes_of_backend(logs[1]) > 8


def test_a_crash_on_one_rank_ends_the_run_with_a_message(build, tmp_path):
    done = torchrun(build, tmp_path, "--backends", "default,do=crash_rank_1")
    assert done.returncode != 0
    errors = json.loads((tmp_path / "results.json").read_text())["errors"]
    assert "rank 1" in errors[0]
    assert "SIGSEGV" in errors[0]


def test_under_slurm_a_killed_rank_ends_the_run_and_does_not_hang_it(build, tmp_path):
    job = {
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "MASTER_PORT": str(free_port() - 1),
        "HANG_ON": "w0",
    }
    leader, follower = (
        subprocess.Popen(
            [build / "bin/misbehaving", "--out", tmp_path],
            env={**os.environ, **job, "SLURM_PROCID": rank},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    )
    workers = [hanging_worker(tmp_path / f"worker-{rank}.log") for rank in "01"]
    follower.kill()
    follower.communicate()
    assert "rank 1 is dead" in leader.communicate(timeout=120)[0]
    assert leader.returncode == 1
    wait_for(lambda: not any(map(is_running, workers)))


def test_shards_merge_into_the_whole_study(run, tmp_path):
    arguments = ["--param", "workloads=3", "--backends", "ms=1,ms=2", "--rounds", 2]
    run("misbehaving", *arguments, "--shard", "0/2", "--out", "first")
    array = {"SLURM_ARRAY_TASK_ID": "2", "SLURM_ARRAY_TASK_MIN": "1", "SLURM_ARRAY_TASK_COUNT": "2"}
    run("misbehaving", *arguments, "--out", "array", env=array)
    run("torchlap", "merge", "first/results.json", "array/shard-1/results.json", "--out", "all")
    merged = json.loads((tmp_path / "all/results.json").read_text())
    assert merged["complete"]
    assert sorted(c["workload"] for c in merged["comparisons"]) == ["w0", "w1", "w2"]
