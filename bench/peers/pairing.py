"""How well real pipelines get their verdicts, quiet and beside a bursty load.

main_job:   GPT-2 on four backends alone: how many of six comparisons resolve, and how soon.
known_cost: GPT-2 on kernels that cost 3% of the run more, inside the call or after it, and a twin.
demo:       how many comparisons of the demo's two commands resolve.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from conditions import CONDITIONS, condition

Results = dict[str, Any]
SMALL_MODELS = ("llm", "diffusion")


def measure(build: Path, *arguments: object) -> Results:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(build / "bin/torchlap"), *map(str, arguments), "--out", folder]
        subprocess.run(command, capture_output=True, check=True)
        results: Results = json.loads(Path(folder, "results.json").read_text())
    return results


def metrics(results: Results, backend: str, name: str) -> list[float]:
    return [c["metrics"][name]["value"] for c in results["cells"] if c["backend"] == backend]


def resolved(results: Results) -> int:
    return sum(c["verdict"] != "unresolved" for c in results["comparisons"])


def main_job(build: Path, trials: int | None) -> None:
    job = "llm --checkpoint openai-community/gpt2 --backends native,math,flash,flash_varlen"
    print("| Resolved | Seconds | In generations a workload | Unresolved |\n|--:|--:|--:|---|")
    for seed in range(trials or 10):
        start = time.monotonic()
        results = measure(build, *job.split(), "--seed", seed)
        seconds = time.monotonic() - start
        # The backends differ by a few percent, and one's own few runs by far more.
        runs: dict[str, list[float]] = defaultdict(list)
        for cell in results["cells"]:
            runs[cell["workload"]] += cell["samples_s"]
        generations = seconds / sum(map(statistics.median, runs.values()))
        left = "; ".join(
            f"{c['workload']} {c['backend']} {c['interval']}"
            for c in results["comparisons"]
            if c["verdict"] == "unresolved"
        )
        row = f"| {resolved(results)} of 6 | {seconds:.0f} | {generations:.1f} | {left} |"
        print(row, flush=True)


def known_cost(build: Path, trials: int | None) -> None:
    output = subprocess.check_output([build / "bin/known_cost", f"--trials={trials or 20}"])
    found = defaultdict(list)
    for results in map(json.loads, output.splitlines()):
        for comparison in results["comparisons"]:
            (share,) = metrics(results, comparison["backend"], "true_extra")
            extra = 1 / comparison["speedup"] - 1
            found[comparison["backend"]].append((comparison["verdict"], extra, share))
    print("| Kernel | Verdicts | Median estimate | Truth | `slower`, and within a quarter |")
    print("|---|---|--:|--:|--:|")
    for backend, rows in found.items():
        verdicts, extras, shares = zip(*rows, strict=True)
        # The cost follows the machine's speed, and one trial's few whole runs measure it poorly.
        truth = statistics.median(shares)
        near = sum(v == "slower" and abs(extra - truth) <= truth / 4 for v, extra, _ in rows)
        medians = f"{statistics.median(extras):.2%} | {truth:.2%}"
        print(f"| {backend} | {dict(Counter(verdicts))} | {medians} | {near} of {len(rows)} |")


def demo(build: Path, trials: int | None) -> None:
    for model in SMALL_MODELS:
        runs = [measure(build, model, "--seed", seed) for seed in range(trials or 5)]
        print(f"{model}:", ", ".join(f"{resolved(r)} of {len(r['comparisons'])}" for r in runs))


PARTS = {"main_job": main_job, "known_cost": known_cost, "demo": demo}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    parser.add_argument("--build", type=Path, default=Path("build/cpu"))
    parser.add_argument("--trials", type=int, help="default: 20; 10 of the main job, 5 of the demo")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--core", type=int)
    arguments = parser.parse_args()
    for part in arguments.parts:
        for name in ["quiet"] if part == "demo" else arguments.conditions:
            print(f"\n{part}, {name}\n", flush=True)
            with condition(name, arguments.core):
                PARTS[part](arguments.build.resolve(), arguments.trials)


if __name__ == "__main__":
    main()
