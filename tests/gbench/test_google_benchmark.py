import json

import pytest


def benchmarks(run, *flags):
    done = run(
        "example_google_benchmark", "--benchmark_format=json", "--benchmark_min_time=5x", *flags
    )
    return {row["name"]: row for row in json.loads(done.stdout)["benchmarks"]}


def test_cells_have_manual_times_and_counters_and_skips_are_skips(run):
    rows = benchmarks(run)
    assert len(rows) == 7
    timed = rows["attention/long/math/manual_time"]
    assert (timed["iterations"], timed["tokens"]) == (5, 256)
    assert timed["real_time"] > 0
    assert timed["tokens_per_second"] > 0
    assert rows["matmul/manual_time"]["iterations"] == 5
    skipped = rows["attention/long/cudnn/manual_time"]
    assert "error_occurred" not in skipped
    assert "CUDA" in skipped["skip_message"] if skipped.get("skipped") else skipped["real_time"] > 0


def test_filter_repetitions_and_warm_up_work_as_usual(run):
    flags = [
        "--benchmark_filter=short/math",
        "--benchmark_repetitions=3",
        "--benchmark_min_warmup_time=0.01",
    ]
    rows = benchmarks(run, *flags)
    assert rows["attention/short/math/manual_time_median"]["repetitions"] == 3
    assert all("short/math" in name for name in rows)


def uneven_row(run, name, *flags):
    flags = ["--benchmark_format=json", f"--benchmark_filter={name}", *flags]
    (row,) = json.loads(run("uneven_calls", *flags, timeout=40).stdout)["benchmarks"]
    return row


def test_a_slow_reset_does_not_stretch_the_minimum_time(run):
    row = uneven_row(run, "slow_reset")
    asked_for = row["iterations"] * row["real_time"] / 1e9
    # Each call waits at least 2 ms for its reset, so this holds on a slow machine too.
    assert 10 <= row["timed_calls"] < min(4 * asked_for / 0.002, row["iterations"])
    assert "timed_calls" in row["label"]


def test_a_number_of_iterations_that_was_given_is_run(run):
    row = uneven_row(run, "slow_reset", "--benchmark_min_time=100x")
    assert row["timed_calls"] == row["iterations"] == 100


def test_rates_and_stages_agree_with_the_mean_time(run):
    row = uneven_row(run, "stalls", "--benchmark_min_time=10x")
    seconds = row["real_time"] / 1e9
    assert row["tokens_per_second"] == pytest.approx(64 / seconds)
    assert row["steps_per_second"] == pytest.approx(2 / row["wait_seconds"])
    assert 0.005 < row["wait_seconds"] <= seconds


def test_all_backends_lose_their_launch_gaps_or_none(run, build):
    stand_in = build / "lib/libcuda_stand_in.so"
    if not stand_in.exists():
        pytest.skip("it needs the cuda lane")
    flags = ["--benchmark_format=json", "--benchmark_filter=gaps_", "--benchmark_min_time=5x"]
    done = run("uneven_calls", *flags, env={"LD_PRELOAD": str(stand_in)})
    rows = json.loads(done.stdout)["benchmarks"]
    assert [row.get("error_message") for row in rows] == [None] * 6
    removed = [row["name"].split("/")[0] for row in rows if "launch_gaps_removed" in row]
    assert removed == ["gaps_removed", "gaps_removed"]
