"""Wall time and peak memory of commands as their input grows, and of the longer commands."""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SWEEP = Path(__file__).resolve().parents[2] / "examples/batching_sweep.txt"
COMMANDS: list[list[object]] = [
    ["--version"],
    ["selftest"],
    ["conform", "--backends", "flash"],
    ["conform", "--backends", "flash", "--large"],
    ["batching", "--sweep", SWEEP],
]


def cost(build: Path, *arguments: object) -> str:
    """Runs the command in the current folder. Its memory is that of its largest process."""
    start = time.monotonic()
    command = [str(build / "bin/torchlap"), *map(str, arguments)]
    with open("log.txt", "wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(Path("log.txt").read_text())
    return f"{time.monotonic() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def with_samples(count: int) -> list[object]:
    results = json.loads(Path("seed/results.json").read_text())
    noise = random.Random(0)
    rounds = range(count // len(results["cells"]))
    for cell in results["cells"]:
        cell["rounds"] = list(rounds)
        cell["samples_s"] = [1e-3 * noise.lognormvariate(0, 0.1) for _ in rounds]
    Path("samples.json").write_text(json.dumps(results))
    return ["report", "samples.json", "--out", f"samples-{count}"]


def with_history(count: int) -> list[object]:
    history = json.loads(Path("seed/history/inference_metrics.json").read_text())
    record = history["runs"][0]
    history["runs"] = [
        record | {"id": f"r{age}", "timestamp": record["timestamp"] - 60 * age}
        for age in range(count, 0, -1)
    ]
    folder = Path(f"history-{count}")
    folder.mkdir()
    (folder / "inference_metrics.json").write_text(json.dumps(history))
    return ["report", "seed/results.json", "--benchmark-dir", folder]


def with_prompts(count: int) -> list[object]:
    Path("prompts.txt").write_text("".join(f"Tell story {i}\n" for i in range(count)))
    flags = ["--max-new-tokens", 1, "--budget", 0.005, "--out", f"prompts-{count}"]
    return ["llm", "--prompt-file", "prompts.txt", *flags]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/cpu"), help="the build folder")
    build = parser.parse_args().build.resolve()

    # A command's peak memory starts from this process's, so another one makes the large inputs.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
        os.chdir(folder)
        seed = ["--rounds", 2, "--out", "seed", "--benchmark-dir", "seed/history"]
        cost(build, "llm", "--prompts", "Tell a story", *seed)
        print("| Input | Cost | Ten times the input |\n|---|--:|--:|")
        for name, prepare, count in (
            ("samples", with_samples, 100_000),
            ("history records", with_history, 10_000),
            ("prompts", with_prompts, 100),
        ):
            costs = [cost(build, *pool.submit(prepare, n).result()) for n in (count, 10 * count)]
            print(f"| {count:,} {name} | {' | '.join(costs)} |", flush=True)
        print("\n| Command | Cost |\n|---|--:|")
        for command in COMMANDS:
            print(f"| {' '.join(map(str, command))} | {cost(build, *command)} |", flush=True)


if __name__ == "__main__":
    main()
