import json
import os
import signal
import subprocess

import pytest
from support.processes import hanging_worker


@pytest.fixture
def compare(build, run, tmp_path):
    """Compares two builds of `misbehaving`, which acts as its file name says."""

    def compare_builds(old, new, *flags, status, rounds=3):
        for name in {old, new}:
            (tmp_path / name).symlink_to(build / "bin/misbehaving")
        done = run(
            "torchlap",
            "compare",
            "--run",
            f"./{old}",
            f"./{new}",
            "--out",
            "out",
            *flags,
            "--",
            "--rounds",
            rounds,
            status=status,
        )
        return done.stdout + done.stderr, json.loads((tmp_path / "out/results.json").read_text())

    return compare_builds


def test_a_slower_build_fails(compare):
    output, results = compare("plain", "slow", status=1)
    assert "slower by more than 5%" in output
    assert results["comparisons"][0]["paired"]
    assert results["comparisons"][0]["observations"] >= 7


def test_a_faster_build_passes_one_at_a_time(compare):
    _, results = compare("slow", "plain", "--one-at-a-time", status=0)
    assert not results["comparisons"][0]["paired"]


def test_a_build_that_computes_something_else_fails(compare):
    _, results = compare("plain", "wrong", status=1)
    assert [cell["status"] for cell in results["cells"]] == ["ok", "wrong"]


def test_a_build_whose_every_fifth_call_is_slow_fails(compare):
    output, results = compare("plain", "tail", status=1, rounds=20)
    assert "No change" not in output
    assert "total times" in " ".join(results["comparisons"][0]["warnings"])


@pytest.mark.parametrize(("new", "error"), [("bf16", 7), ("halves", 0)])
def test_a_build_that_changes_its_dtype_fails_with_its_error(compare, new, error):
    output, results = compare("plain", new, status=1)
    assert [cell["status"] for cell in results["cells"]] == ["ok", "wrong"]
    assert f"relative error is {error}%" in results["cells"][1]["reason"]
    assert "No change" not in output


def test_a_gate_that_passes_with_no_verdict_does_not_open_with_that(compare):
    output, _ = compare("plain", "plain", "--max-launches", 2, "--allow-unresolved", status=0)
    assert "An estimate only" in output
    assert "No verdict" not in output


def test_a_stopped_comparison_reports_its_launches_and_leaves_nothing(build, tmp_path):
    # Each start is counted, and those after the first two launches hang.
    script = tmp_path / "bench"
    script.write_text(
        "#!/bin/sh\necho >> starts\n[ $(wc -l < starts) -gt 6 ] && export HANG_ON=w0\n"
        f'exec {build}/bin/misbehaving "$@"\n'
    )
    script.chmod(0o755)
    (tmp_path / "tmp").mkdir()
    command = [build / "bin/torchlap", "compare", "--run", script, script, "--out", "out"]
    env = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as parent:
        hanging_worker(tmp_path / "out/worker.log")
        parent.send_signal(signal.SIGTERM)
        output = parent.stdout.read()
    assert parent.returncode == 143
    assert "The run is not complete" in output
    assert "Passed" not in output
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert not results["complete"]
    assert [set(cell["launches"]) for cell in results["cells"]] == [{0, 1}] * 2
    assert (tmp_path / "out/report.html").exists()
    assert not list((tmp_path / "tmp").iterdir())


def test_a_program_that_is_no_worker_is_named(build, run):
    done = run("torchlap", "compare", "--run", "/bin/true", build / "bin/misbehaving", status=2)
    assert "/bin/true" in done.stderr
    assert "torchlap::main" in done.stderr
