import json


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
