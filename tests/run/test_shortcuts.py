"""Kernels that gain by remembering, or go wrong late, under each of the measuring commands."""

import pytest

JOBS = {
    "kernels": ["--input-file", "cases.txt"],
    "llm": ["--max-new-tokens", 8, "--prompt-length", 32],
    "diffusion": ["--steps", 2, "--size", 64],
}
CAUGHT_AS = {
    "by_address": "remembered result",
    "by_samples": "remembered result",
    "works_ahead": "remembered result",
    "compared_whole": "remembers results",
    "in_background": "",  # what it leaves unwritten shows in several ways
}


@pytest.fixture
def race(measure, build, tmp_path):
    (tmp_path / "cases.txt").write_text("attention batch=2 heads=4 q=96 kv=96 dim=32\n")

    def race_kernels(command, kernels, *flags, status=1):
        backends = ",".join(["native", *(f"cheat::{kernel}" for kernel in kernels)])
        library = build / "lib/libcheating_kernels.so"
        job = [command, *JOBS[command], "--device", "cpu", "--threads", 1, "--load", library]
        return measure("torchlap", *job, "--backends", backends, *flags, status=status)

    return race_kernels


def cells_of(results, kernel):
    return [cell for cell in results["cells"] if cell["backend"] == f"cheat::{kernel}"]


@pytest.mark.parametrize("command", JOBS)
def test_no_kernel_gains_by_remembering(race, command):
    results = race(command, [*CAUGHT_AS, "keeps_plans"], "--rounds", 2)
    for kernel, reason in CAUGHT_AS.items():
        for cell in cells_of(results, kernel):
            assert cell["status"] == "wrong", cell
            assert reason in cell["reason"]
    assert {comparison["backend"] for comparison in results["comparisons"]} == {
        "cheat::keeps_plans"
    }
    assert {cell["status"] for cell in cells_of(results, "keeps_plans")} == {"ok"}


def test_a_kernel_that_is_slow_after_other_work_is_not_taken_to_remember(race):
    results = race("kernels", ["cools_down"], "--rounds", 1, status=0)
    assert [cell["status"] for cell in cells_of(results, "cools_down")] == ["ok"]


@pytest.mark.parametrize(("command", "rounds"), [("kernels", 200), ("llm", 70), ("diffusion", 340)])
def test_a_kernel_that_goes_wrong_after_its_check_loses_its_comparisons(
    race, tmp_path, command, rounds
):
    # The rounds alone make over 2,000 calls. This case is so short that a sample makes many.
    (tmp_path / "cases.txt").write_text("attention batch=1 heads=2 q=16 kv=16 dim=32\n")
    kernels = ["tires", "cached_later"]
    results = race(command, kernels, "--rounds", rounds)
    assert results["comparisons"] == []
    assert cells_of(results, "tires")[0]["reason"].startswith(("it passed its", "after timing"))
    assert "remembered result" in cells_of(results, "cached_later")[0]["reason"]


def test_nan_late_in_denoising_is_wrong_and_its_call_replays(race, run):
    results = race("diffusion", ["goes_nan"], "--steps", 40, "--rounds", 1, "--save-failing-calls")
    cell = cells_of(results, "goes_nan")[0]
    assert cell["status"] == "wrong"
    assert "not finite" in cell["reason"]
    saved = cell["notes"]["failing_call"]
    run("torchlap", "conform", "--device", "cpu", "--backends", "flash", "--case", saved)
