"""How well swaps are measured on SmolLM2's generate, and what a swapped operator costs."""

import argparse
import json
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from conditions import CONDITIONS, condition
from interval_coverage import trials_text, truth_text
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import torchlap

GENERATIONS = 20
KNOWN_SHARE = 0.01
ORIGINAL_NORM = LlamaRMSNorm.forward


class Job:
    def __init__(self, tokens: int) -> None:
        name = "HuggingFaceTB/SmolLM2-135M"
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.inputs = tokenizer("The river rose", return_tensors="pt")
        self.tokens = tokens

    def generate(self) -> object:
        lengths = {"min_new_tokens": self.tokens, "max_new_tokens": self.tokens}
        return self.model.generate(**self.inputs, **lengths, do_sample=False, pad_token_id=0)

    def study(self, *backends: torchlap.Backend | str, **options: Any) -> torchlap.Results:
        study = torchlap.Study("swaps", threads=1, check=False, console=False, **options)
        study.pipeline(lambda _: self.generate()).backends(["default", *backends])
        return study.workload("chat").run()

    def seconds(self) -> float:
        return statistics.median(self.study(rounds=3).cells[0].samples_s)


def known_cost(job: Job, load: str, flags: argparse.Namespace) -> None:
    with condition("quiet", flags.core):
        run = job.seconds()
    calls = job.tokens * (2 * job.model.config.num_hidden_layers + 1)
    cost = KNOWN_SHARE * run / calls

    def costly(self: Any, hidden: torch.Tensor) -> Any:
        end = time.perf_counter() + cost
        while time.perf_counter() < end:
            pass
        return ORIGINAL_NORM(self, hidden)

    swaps = [
        torchlap.swap(LlamaRMSNorm, costly),
        torchlap.swap(LlamaRMSNorm, ORIGINAL_NORM, "twin"),
    ]
    rows: dict[str, list[tuple[float, float, bool, bool]]] = defaultdict(list)
    for seed in range(flags.trials):
        for swap in swaps:
            with condition(load, flags.core):
                # The load takes about a quarter of the core.
                budget = GENERATIONS * run * (1 if load == "quiet" else 4 / 3)
                results = job.study(swap, seed=seed, budget=budget, pairing="calls")
            found, cell = results.comparisons[0], json.loads(results.to_json())["cells"][1]
            low, high = found.interval
            truth = cost * calls / cell["paired_calls"]["baseline_s"] if swap is swaps[0] else 0
            excludes_zero = (high or math.inf) < 1 or (low or 0) > 1
            differs = found.verdict in ("faster", "slower")
            rows[swap.name].append((1 / found.speedup - 1, truth, excludes_zero, differs))
    for name, trials in rows.items():
        estimate, truth = (statistics.median(trial[i] for trial in trials) for i in (0, 1))
        close = sum(abs(one - right) <= right / 4 and apart for one, right, apart, _ in trials)
        counts = [sum(trial[i] for trial in trials) for i in (2, 3)]
        print(
            f"{name}, {load}: estimate {estimate:.2%}, truth {truth:.2%}. Of {len(trials)} trials, "
            f"{counts[0]} exclude zero, {close} also within a quarter, {counts[1]} are different",
            flush=True,
        )


def fused_norm(self: Any, x: torch.Tensor) -> torch.Tensor:
    return F.rms_norm(x, x.shape[-1:], self.weight, self.variance_epsilon)


def coverage(job: Job, flags: argparse.Namespace) -> None:
    swaps = [
        torchlap.swap(LlamaRMSNorm, fused_norm, "norm"),
        torchlap.swap("aten::silu", lambda x: x * x.sigmoid(), "activation"),
        torchlap.swap("aten::linear", lambda x, weight: (x[0] @ weight.T)[None], "linear"),
    ]
    ratios: dict[str, list[float]] = defaultdict(list)
    found: dict[tuple[str, str], list[Any]] = defaultdict(list)
    with condition("quiet", flags.core):
        budget = GENERATIONS * job.seconds()
    for seed in range(flags.seed, flags.seed + flags.trials):
        with condition("quiet", flags.core):
            baseline, *cells = job.study(*swaps, seed=seed, pairing="runs", rounds=30).cells
        for swap, cell in zip(swaps, cells, strict=True):
            pairs = zip(baseline.samples_s, cell.samples_s, strict=True)
            ratios[swap.name] += [a / b for a, b in pairs]
            for load in flags.conditions:
                with condition(load, flags.core):
                    results = job.study(swap, seed=seed, pairing="calls", budget=budget)
                found[swap.name, load] += json.loads(results.to_json())["comparisons"]
    for (name, load), comparisons in found.items():
        trials = trials_text(comparisons, statistics.median(ratios[name]))
        print(f"| {name} | {load} | {truth_text(ratios[name])} | {trials} |")


def overhead() -> None:
    """A swap that only calls the original, less what that call takes when Python makes it."""
    x, calls = torch.ones(1), 1000

    def repeat(function: Callable[[torch.Tensor], object]) -> Callable[[object], None]:
        return lambda _: [function(x) for _ in range(calls)] and None  # type: ignore[return-value]

    module = torch.nn.Identity()
    cases: dict[str, tuple[Any, torchlap.Backend]] = {
        "operator": (torch.neg, torchlap.swap("aten::neg", lambda x: x.neg(), "swap")),
        "module": (module, torchlap.swap(torch.nn.Identity, lambda _, x: x, "swap")),
    }
    for name, (function, swap) in cases.items():
        study = torchlap.Study(name, threads=1, check=False, console=False, pairing="runs")
        cells = study.pipeline(repeat(function)).backends(["default", swap]).run().cells
        plain, swapped = (cell.metrics["median_time"] / calls * 1e6 for cell in cells)
        print(f"A swapped {name} takes {swapped:.2f} us a call, and the original {plain:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["known_cost", "coverage", "overhead"])
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--tokens", type=int, default=4)
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--core", type=int)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    if flags.part == "overhead":
        overhead()
    elif flags.part == "coverage":
        coverage(Job(flags.tokens), flags)
    else:
        job = Job(flags.tokens)
        for load in flags.conditions:
            known_cost(job, load, flags)


if __name__ == "__main__":
    main()
