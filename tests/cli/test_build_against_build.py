import json

import pytest


@pytest.fixture
def compare(build, run, tmp_path):
    """Compares two builds of `misbehaving`, which acts as its file name says."""

    def compare_builds(old, new, *flags, status):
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
            3,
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


def test_a_program_that_is_no_worker_is_named(build, run):
    done = run("torchlap", "compare", "--run", "/bin/true", build / "bin/misbehaving", status=2)
    assert "/bin/true" in done.stderr
    assert "torchlap::main" in done.stderr
