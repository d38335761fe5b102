"""How well each tool finds a known ratio, quiet and beside a bursty load.

verdicts: the standard trial. 5% more work should be slower, and identical work not different.
error:    the median error in a ratio of 1.03, at 0.5 s for every tool.
time:     the wall time at the smallest budget with which 95% of estimates are within 1% of 1.03.
overhead: what an empty call is reported to take.
builds:   `torchlap compare --run` on a build with 10% more work, and on a build against itself.
"""

import argparse
import ctypes
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from conditions import CONDITIONS, condition

TOOLS = ("torchlap", "gbench", "gbench_interleaved", "torch.utils.benchmark", "stopwatch")
Trial = dict[str, Any]


def ask_torch(build: Path, percent: int, budget: float, trials: int) -> list[Trial]:
    from torch.utils.benchmark import Timer

    work = ctypes.CDLL(str(build / "lib/libknown_work.so")).known_work
    found = []
    for _ in range(trials):
        start = time.monotonic()
        timers = (
            Timer(f"work({units})", globals={"work": work}) for units in (1000, 1000 + 10 * percent)
        )
        first, second = (
            timer.blocked_autorange(min_run_time=budget / 2).median for timer in timers
        )
        found.append({"ratio": second / first, "seconds": time.monotonic() - start})
    return found


def ask(build: Path, tool: str, percent: int, budget: float, trials: int) -> list[Trial]:
    if tool == "torch.utils.benchmark":
        return ask_torch(build, percent, budget, trials)
    flags = [f"--tool={tool}", f"--percent={percent}", f"--budget={budget}", f"--trials={trials}"]
    output = subprocess.check_output([build / "bin/known_ratio", *flags], text=True)
    return [json.loads(line) for line in output.splitlines()]


def verdicts(build: Path, trials: int | None) -> None:
    for percent in (5, 0):
        found = Counter(t["verdict"] for t in ask(build, "torchlap", percent, 2, trials or 100))
        print(f"{percent}% more work: {dict(found)}")


def error(build: Path, trials: int | None) -> None:
    # The tools take turns, so that a change in the machine's noise reaches all.
    answers: dict[str, list[Trial]] = {tool: [] for tool in TOOLS}
    for done in range(0, trials or 100, 10):
        for tool, found in answers.items():
            found += ask(build, tool, 3, 0.5, min(10, (trials or 100) - done))
    print("| Tool | Median error | Within 1% | Seconds a trial |\n|---|--:|--:|--:|")
    for tool, found in answers.items():
        errors = [abs(trial["ratio"] / 1.03 - 1) for trial in found]
        within = f"{sum(e <= 0.01 for e in errors)} of {len(errors)}"
        seconds = statistics.mean(trial["seconds"] for trial in found)
        print(f"| {tool} | {statistics.median(errors):.3%} | {within} | {seconds:.2f} |")


def time_to_find(build: Path, trials: int | None) -> None:
    count = trials or 100

    def seconds_if_found(tool: str, budget: float) -> float | None:
        found: list[Trial] = []
        while len(found) < count:
            found += ask(build, tool, 3, budget, min(5, count - len(found)))
            if sum(abs(trial["ratio"] / 1.03 - 1) > 0.01 for trial in found) > 0.05 * count:
                return None
        return float(statistics.mean(trial["seconds"] for trial in found))

    budgets = (0.03, 0.06, 0.125, 0.25, 0.5, 1, 2, 4)
    print("| Tool | Seconds to find 3% |\n|---|--:|")
    for tool in TOOLS:
        seconds = next(filter(None, (seconds_if_found(tool, budget) for budget in budgets)), None)
        print(f"| {tool} | {f'{seconds:.2f}' if seconds else f'not within {budgets[-1]}'} |")


def overhead(build: Path, _trials: int | None) -> None:
    (found,) = ask(build, "overhead", 0, 1, 1)
    print(", ".join(f"{name}: {seconds * 1e9:.1f} ns" for name, seconds in found.items()))


def builds(build: Path, trials: int | None) -> None:
    count = trials or 20
    with tempfile.TemporaryDirectory() as folder:
        old, slower = (
            shutil.copy(build / "bin/known_build", f"{folder}/build-{n}") for n in (100, 110)
        )
        for name, new in (("10% more work", slower), ("against itself", old)):
            command = [f"{build}/bin/torchlap", "compare", "--run", old, new, "--out", folder]
            statuses = Counter(
                subprocess.run(command, capture_output=True, check=False).returncode
                for _ in range(count)
            )
            print(f"{name}: passed {statuses[0]}, failed {statuses[1]} of {count}")


PARTS = {
    "verdicts": verdicts,
    "error": error,
    "time": time_to_find,
    "overhead": overhead,
    "builds": builds,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    parser.add_argument("--build", type=Path, default=Path("build/cpu"))
    parser.add_argument("--trials", type=int, help="default: 100, or 20 for builds")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--core", type=int)
    arguments = parser.parse_args()
    for part in arguments.parts:
        for name in ["quiet"] if part == "overhead" else arguments.conditions:
            print(f"\n{part}, {name}\n", flush=True)
            with condition(name, arguments.core):
                PARTS[part](arguments.build.resolve(), arguments.trials)


if __name__ == "__main__":
    main()
