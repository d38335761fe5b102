"""How well breakdowns and explanations find known costs, beside torch.profiler."""

import argparse
import contextlib
import functools
import random
import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch
from conditions import CONDITIONS, condition
from swaps import Job

import torchlap

KNOWN_SHARE = 0.01


def spin(seconds: float) -> None:
    """By the processor's time, so that other processes' turns do not count."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


@contextlib.contextmanager
def slowed(layer: Any, seconds: float) -> Iterator[None]:
    def forward(*args: Any, **kwargs: Any) -> Any:
        spin(seconds)
        return type(layer).forward(layer, *args, **kwargs)

    layer.forward = forward
    try:
        yield
    finally:
        del layer.forward


def profiled(model: Any, run: Any) -> dict[str, float]:
    """Each module's own seconds, as torch.profiler has them with a range round each call."""
    with contextlib.ExitStack() as hooks:
        ranges: list[Any] = []
        for path, layer in model.named_modules():

            def enter(*_: object, path: str = path) -> None:
                ranges.append(torch.profiler.record_function(f"layer {path}").__enter__())

            hooks.enter_context(layer.register_forward_pre_hook(enter))
            hooks.enter_context(
                layer.register_forward_hook(lambda *_: ranges.pop().__exit__(None, None, None))
            )
        with torch.profiler.profile() as profile:
            run()
    own: dict[str, float] = {}
    for event in profile.events():
        if event.name.startswith("layer "):
            inner = [one for one in event.cpu_children if one.name.startswith("layer ")]
            seconds = (event.cpu_time_total - sum(one.cpu_time_total for one in inner)) / 1e6
            own[event.name[6:]] = own.get(event.name[6:], 0) + seconds
    return own


def planted(job: Job, load: str, flags: argparse.Namespace) -> None:
    paths = [path for path, layer in job.model.named_modules() if path and hasattr(layer, "weight")]
    named = close = silent = profiler_named = 0
    ratios = []
    for seed, path in enumerate(random.Random(flags.seed).sample(paths, flags.trials)):
        with condition("quiet", flags.core):
            cost = KNOWN_SHARE * job.seconds() / job.tokens
        context = functools.partial(slowed, job.model.get_submodule(path), cost)
        slow = torchlap.Backend("slowed", context, changes_operators=False)
        with condition(load, flags.core):
            results = job.study(slow, "default", seed=seed, rounds=1, explain=True)
            if flags.profiler:
                theirs = profiled(job.model, job.generate)
                with context():
                    ours = profiled(job.model, job.generate)
                profiler_named += max(ours, key=lambda one: ours[one] - theirs[one]) == path
        found, twin = (comparison.differences for comparison in results.comparisons)
        silent += not twin
        if found and found[0]["layer"] == path:
            named += 1
            ratios.append(found[0]["extra"] / KNOWN_SHARE)
            close += abs(ratios[-1] - 1) <= 0.25
        if twin or not found or found[0]["layer"] != path:
            shown = [[(d["layer"], round(d["extra"], 4)) for d in one[:2]] for one in (found, twin)]
            print(f"  {path}: {shown[0]}; against itself: {shown[1]}", flush=True)
    print(
        f"{load}: of {flags.trials} planted costs, {named} are named first, {close} within a "
        f"quarter (median {statistics.median(ratios):.2f} of the truth); {silent} twins name "
        "nothing" + (f"; the profiler names {profiler_named}" if flags.profiler else "")
    )


class Known(torch.nn.Module):
    """Many small operators, and then a wait until its time is up."""

    def __init__(self, seconds: float, operators: int) -> None:
        super().__init__()
        self.seconds, self.operators = seconds, operators

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.operators):
            x = x.neg()
        spin(self.seconds)
        return x


def shares(load: str, flags: argparse.Namespace) -> None:
    layers = {"a": (0.04, 0), "b": (0.02, 2000), "c": (0.01, 8000), "d": (0.01, 0), "e": (0, 4000)}
    model, x = torch.nn.Sequential(), torch.ones(4)
    for name, settings in layers.items():
        model.add_module(name, Known(*settings))

    def seconds_of(layer: torch.nn.Module) -> float:
        start = time.thread_time()
        layer(x)
        return time.thread_time() - start

    errors: dict[str, list[float]] = {"torchlap": [], "torch.profiler": []}
    for _ in range(flags.trials):
        with condition(load, flags.core):
            truth = {
                name: statistics.median(seconds_of(layer) for _ in range(3))
                for name, layer in model.named_children()
            }
            study = torchlap.Study("known", threads=1, rounds=1, console=False)
            rows = study.pipeline(lambda _: model(x)).run().cells[0].breakdown
            found = [
                {row["layer"]: row["share"] for row in rows},
                profiled(model, lambda: model(x)),
            ]
        for tool, own in zip(errors, found, strict=True):
            whole, right = sum(own.values()), sum(truth.values())
            errors[tool].append(100 * max(abs(own[n] / whole - truth[n] / right) for n in truth))
    for tool, points in errors.items():
        print(
            f"{load}, {tool}: the worst of five shares is off by {statistics.median(points):.2f} "
            f"points (median), and by at most 1 in {sum(p <= 1 for p in points)} of {len(points)}"
        )


def cost_of_breakdown(job: Job) -> None:
    """The time from the last sample to the end of the watched run, over that of a run."""
    ends: list[float] = []
    study = torchlap.Study("cost", threads=1, check=False, console=False, rounds=5)

    def generate(_: object) -> object:
        tokens = job.generate()
        ends.append(time.perf_counter())
        return tokens

    study.pipeline(generate)
    run = study.run().cells[0].metrics["median_time"]
    # One run follows it, for memory and operator calls.
    print(f"The default breakdown takes {(ends[-2] - ends[-3]) / run:.2f} runs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["planted", "shares", "cost"])
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--tokens", type=int, default=4)
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--core", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-profiler", dest="profiler", action="store_false")
    flags = parser.parse_args()
    if flags.part == "cost":
        cost_of_breakdown(Job(flags.tokens))
        return
    job = Job(flags.tokens) if flags.part == "planted" else None
    for load in flags.conditions:
        if job is None:
            shares(load, flags)
        else:
            planted(job, load, flags)


if __name__ == "__main__":
    main()
