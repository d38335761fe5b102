"""Whether the interval from paired calls holds the speedup that many whole rounds give.

Each trial takes some whole rounds for the truth, and then pairs calls once in each condition. So a
change in the machine reaches both methods. The truth is always taken with no load: beside the
bursts, 600 rounds would know it only to about 2%.
"""

import argparse
import json
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from conditions import CONDITIONS, condition
from pairing import Results, measure

BACKENDS = ["native", "math", "flash_varlen"]
GPT2 = "openai-community/gpt2"
SHORT_PROMPT = "The river rose"
LONG_PROMPT = 5 * "The river rose through the night, and by morning the lower town was flooded. "
# A function that runs a study with the options that it is given.
Job = Callable[..., Results]
Case = tuple[str, str]


def command(build: Path, *arguments: object) -> Job:
    def run(**options: object) -> Results:
        flags = [f"--{name}={value}" for name, value in options.items()]
        return measure(build, *arguments, "--backends", ",".join(BACKENDS), "--no-verify", *flags)

    return run


def built_in(checkpoint: str, prompt: str, tokens: int, build: Path) -> Job:
    job = ("--checkpoint", checkpoint, "--prompts", prompt, "--max-new-tokens", tokens)
    return command(build, "llm", *job)


def python_study(forward: Callable[[], object]) -> Job:
    import torch

    import torchlap

    def run(**options: Any) -> Results:
        study = torchlap.Study("coverage", threads=1, check=False, console=False, **options)
        study.pipeline(torch.no_grad()(lambda _workload: forward())).backends(BACKENDS)
        results: Results = json.loads(study.run().to_json())
        return results

    return run


def transformers_gpt2(_build: Path) -> Job:
    import transformers

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    inputs = transformers.AutoTokenizer.from_pretrained(GPT2)(SHORT_PROMPT, return_tensors="pt")
    settings = {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False, "pad_token_id": 0}
    return python_study(lambda: model.generate(**inputs, **settings))


def transformers_vit(_build: Path) -> Job:
    import torch
    import transformers

    name = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    return python_study(lambda: model(image).logits)


JOBS: dict[str, Callable[[Path], Job]] = {
    "gpt2_short": partial(built_in, GPT2, SHORT_PROMPT, 12),
    "gpt2_long": partial(built_in, GPT2, LONG_PROMPT, 3),
    "smollm2": partial(built_in, "HuggingFaceTB/SmolLM2-135M", SHORT_PROMPT, 9),
    "transformers_gpt2": transformers_gpt2,
    "small_llm": lambda build: command(build, "llm"),
    "small_diffusion": lambda build: command(build, "diffusion"),
    "transformers_vit": transformers_vit,
}
# Seconds that a trial may sample each workload.
BUDGETS = dict.fromkeys(JOBS, 12) | {"small_llm": 4, "small_diffusion": 2}


def round_ratios(results: Results, workload: str, backend: str) -> list[float]:
    times = {c["backend"]: c["samples_s"] for c in results["cells"] if c["workload"] == workload}
    return [a / b for a, b in zip(times["native"], times[backend], strict=True)]


def truth_text(ratios: list[float]) -> str:
    """The median, and its 95% interval."""
    ordered, rank = sorted(ratios), max(int(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios))), 0)
    return f"{statistics.median(ratios):.3f} ({ordered[rank]:.3f} to {ordered[-1 - rank]:.3f})"


def trials_text(comparisons: list[Results], truth: float) -> str:
    """A trial whose budget left it with no interval counts only in the speedup and the verdicts."""
    intervals = [c["interval"] for c in comparisons if all(c["interval"])]
    held = sum(low <= truth <= high for low, high in intervals)
    widths = [math.log(high / low) / 2 for low, high in intervals] or [math.inf]
    return (
        f"{statistics.median(c['speedup'] for c in comparisons):.3f}"
        f" | {statistics.median(widths):.1%} | {held} of {len(intervals)}"
        f" | {dict(Counter(c['verdict'] for c in comparisons))}"
    )


def cover(name: str, job: Job, arguments: argparse.Namespace) -> None:
    ratios: dict[Case, list[float]] = defaultdict(list)
    found: dict[Case, dict[str, list[Results]]] = defaultdict(lambda: defaultdict(list))
    for seed in range(arguments.trials):
        with condition("quiet", arguments.core):
            whole = job(seed=seed, pairing="runs", rounds=arguments.rounds)
        for c in whole["comparisons"]:
            case = c["workload"], c["backend"]
            ratios[case] += round_ratios(whole, *case)
        for load in arguments.conditions:
            with condition(load, arguments.core):
                for c in job(seed=seed, pairing="calls", budget=BUDGETS[name])["comparisons"]:
                    found[c["workload"], c["backend"]][load].append(c)
    for case, by_load in found.items():
        for load, comparisons in by_load.items():
            trials = trials_text(comparisons, statistics.median(ratios[case]))
            row = f"| {name} {' '.join(case)} | {load} | {truth_text(ratios[case])} | {trials} |"
            print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--build", type=Path, default=Path("build/cpu"))
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=30, help="whole rounds in each trial")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--core", type=int)
    arguments = parser.parse_args()
    print("| Case | Condition | Whole runs | By calls | Half-width | Held | Verdicts |")
    print("|---|---|--:|--:|--:|--:|---|")
    for name in arguments.jobs:
        cover(name, JOBS[name](arguments.build.resolve()), arguments)


if __name__ == "__main__":
    main()
