"""Measures the Python package.

call:     what an empty Python call is reported to take, beside torch.utils.benchmark.
generate: the verdicts of transformers' generate on GPT-2, paired by calls.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from conditions import condition
from torch.utils.benchmark import Timer

import torchlap

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/python"
SECONDS = 0.3


def empty(workload: object) -> None:
    pass


def with_stage(workload: object, lap: torchlap.Lap) -> None:
    with lap.stage("empty"):
        pass


def call(trials: int | None) -> None:
    def ours(function: object) -> float:
        assert callable(function)
        study = torchlap.Study("empty", device="cpu", budget=SECONDS, console=False)
        return study.pipeline(function).run().cells[0].metrics["median_time"]

    def theirs() -> float:
        timer = Timer("empty(workload)", globals={"empty": empty, "workload": None})
        return float(timer.blocked_autorange(min_run_time=SECONDS).median)

    # The tools take turns, so that a change in the machine's speed reaches all.
    with condition("quiet"):
        turns = [(theirs(), ours(empty), ours(with_stage)) for _ in range(trials or 20)]
    print("| | Time | Over `torch.utils.benchmark` (range) |\n|---|--:|--:|")
    for column, name in enumerate(("`torch.utils.benchmark`", "torchlap", "With one stage")):
        median = statistics.median(turn[column] for turn in turns)
        ratios = [turn[column] / turn[0] for turn in turns]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {name} | {median * 1e9:.1f} ns | {spread} |")


def generate(trials: int | None) -> None:
    print("| Seconds | Workload | Backend | Speedup (interval) | Verdict | Paired by |")
    print("|--:|---|---|--:|---|---|")
    for seed in range(trials or 3):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, str(EXAMPLES / "generate.py"), "openai-community/gpt2"]
            start = time.monotonic()
            subprocess.run(
                [*command, "--seed", str(seed), "--out", folder], capture_output=True, check=True
            )
            seconds = time.monotonic() - start
            results = torchlap.read_results(Path(folder, "results.json"))
        for c in results.comparisons:
            ends = " to ".join("unbounded" if end is None else f"{end:.3f}" for end in c.interval)
            print(
                f"| {seconds:.0f} | {c.workload} | {c.backend} | {c.speedup:.3f} ({ends})"
                f" | {c.verdict} | {c.pairing} |",
                flush=True,
            )


PARTS = {"call": call, "generate": generate}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=list(PARTS))
    parser.add_argument("--trials", type=int, help="default: 20 of call, 3 of generate")
    arguments = parser.parse_args()
    PARTS[arguments.part](arguments.trials)


if __name__ == "__main__":
    main()
