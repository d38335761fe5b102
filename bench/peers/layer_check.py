"""How often the layer check calls an honest change wrong, and how often it names a seeded fault."""

import argparse
import contextlib
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
import transformers

import torchlap

PROMPTS = ["The river rose all night, and by morning the bridge to the old mill had", "Once upon a"]
FAULT_SIZES = {torch.float32: 0.001, torch.bfloat16: 0.1}


@dataclass
class Subject:
    model: Any
    run: Callable[[], object]
    generates: bool = False


def texts(name: str, **options: Any) -> Any:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, **options)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(PROMPTS, padding=True, return_tensors="pt")


def noise(*sizes: int) -> torch.Tensor:
    return torch.randn(*sizes, generator=torch.Generator().manual_seed(sum(sizes)))


def language_model(name: str, dtype: torch.dtype, tokens: int = 6) -> Subject:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    inputs = texts(name, padding_side="left")
    return Subject(
        model, lambda: model.generate(**inputs, max_new_tokens=tokens, do_sample=False), True
    )


def bert(dtype: torch.dtype) -> Subject:
    name = "google-bert/bert-base-uncased"
    model, inputs = transformers.AutoModel.from_pretrained(name, dtype=dtype), texts(name)
    return Subject(model, lambda: model(**inputs))


def vit(dtype: torch.dtype) -> Subject:
    name = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(name, dtype=dtype)
    image = F.interpolate(noise(1, 3, 14, 14), size=224, mode="bicubic").tanh()
    return Subject(model, lambda: model(image.to(model.dtype)))


def whisper(dtype: torch.dtype) -> Subject:
    kind: Any = transformers.WhisperForConditionalGeneration
    model = kind.from_pretrained("openai/whisper-tiny", dtype=dtype)
    sound = (torch.arange(48000) ** 1.3 / 200).sin() + 0.1 * noise(48000)
    extract: Any = transformers.WhisperFeatureExtractor()
    features = extract(sound.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    options = {"max_new_tokens": 4, "language": "en"}
    return Subject(model, lambda: model.generate(features.to(model.dtype), **options), True)


def flux(dtype: torch.dtype) -> Subject:
    """Two blocks of each kind with random weights, under a plain loop of four steps."""
    import diffusers

    torch.manual_seed(0)
    kind: Any = diffusers.FluxTransformer2DModel
    sizes = {"joint_attention_dim": 32, "pooled_projection_dim": 32, "axes_dims_rope": (8, 12, 12)}
    heads = {"attention_head_dim": 32, "num_attention_heads": 4}
    model = kind(num_layers=2, num_single_layers=2, **heads, **sizes).to(dtype).eval()
    places = torch.cartesian_prod(torch.zeros(1), torch.arange(8.0), torch.arange(8.0))

    def denoise() -> torch.Tensor:
        drawn = (noise(1, 64, 64), noise(1, 16, 32), noise(1, 32))
        latents, text, pooled = (tensor.to(model.dtype) for tensor in drawn)
        for level in (1, 0.75, 0.5, 0.25):
            step = torch.tensor([level], dtype=model.dtype)
            velocity = model(latents, text, pooled, step, places, torch.zeros(16, 3)).sample
            latents = latents - 0.25 * velocity
        return latents

    return Subject(model, denoise)


SUBJECTS: dict[str, Callable[[torch.dtype], Subject]] = {
    "gpt2": lambda dtype: language_model("openai-community/gpt2", dtype),
    "smollm2": lambda dtype: language_model("HuggingFaceTB/SmolLM2-135M", dtype),
    "bert": bert,
    "vit": vit,
    "whisper": whisper,
    "flux": flux,
}


@contextlib.contextmanager
def setting(changes: list[tuple[Any, str, object]]) -> Iterator[None]:
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
    for owner, name, value in changes:
        setattr(owner, name, value)
    try:
        yield
    finally:
        for owner, name, value in before:
            setattr(owner, name, value)
            if name == "forward":
                del owner.forward


def changing(name: str, changes: list[tuple[Any, str, object]]) -> torchlap.Backend:
    return torchlap.Backend(name, lambda: setting(changes), changes_operators=False)


def other_norm(norm: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    """An RMS norm as libtorch's fused operator, or a layer norm in fp32."""
    if "RMS" in type(norm).__name__:
        epsilon = getattr(norm, "variance_epsilon", None) or norm.eps
        return lambda x: F.rms_norm(x, x.shape[-1:], norm.weight, epsilon)
    weight, bias = (p if p is None else p.float() for p in (norm.weight, norm.bias))
    return lambda x: F.layer_norm(x.float(), x.shape[-1:], weight, bias, norm.eps).to(x.dtype)


def honest_changes(subject: Subject, compiles: bool) -> list[str | torchlap.Backend]:
    model, attention = subject.model, torch.nn.attention
    norms = [m for m in model.modules() if type(m).__name__.endswith(("RMSNorm", "LayerNorm"))]
    changes: list[str | torchlap.Backend] = [
        torchlap.Backend("sdpa_math", lambda: attention.sdpa_kernel(attention.SDPBackend.MATH)),
        "flash+inference_mode=on",
        changing("norms", [(norm, "forward", other_norm(norm)) for norm in norms]),
    ]
    if isinstance(model, transformers.PreTrainedModel):
        changes.append(changing("own_eager", [(model.config, "_attn_implementation", "eager")]))
    if subject.generates:
        cache = (model.generation_config, "cache_implementation", "static")
        changes.append(changing("static_cache", [cache]))
    if model.dtype == torch.float32:
        changes += ["autocast=bf16", torchlap.variant(model, lambda m: m.bfloat16(), name="bf16")]
    return changes + ([torchlap.compiled(model)] if compiles else [])


def with_fault(layer: torch.nn.Module, size: float, kind: str) -> Callable[..., torch.Tensor]:
    def forward(*args: Any, **kwargs: Any) -> torch.Tensor:
        right: torch.Tensor = type(layer).forward(layer, *args, **kwargs)
        signs = noise(right.size(-1)).sign() if kind == "noise" else torch.ones(())
        return (right * (1 + size * signs)).to(right.dtype)

    return forward


def layers_that_run(subject: Subject) -> list[str]:
    """Those with no others inside, which give one float tensor."""
    called: dict[str, None] = {}
    with contextlib.ExitStack() as hooks, torch.no_grad():
        for path, layer in subject.model.named_modules():

            def note(_layer: object, _inputs: object, output: Any, path: str = path) -> None:
                if torch.is_tensor(output) and output.is_floating_point():
                    called[path] = None

            if not list(layer.children()):
                hooks.enter_context(layer.register_forward_hook(note))
        subject.run()
    return list(called)


def cells_of(subject: Subject, backends: list[str | torchlap.Backend]) -> list[torchlap.CellResult]:
    study = torchlap.Study("layers", rounds=1, console=False, pairing="runs")
    study.pipeline(torch.no_grad()(lambda workload: subject.run()))
    return study.backends(["default", *backends]).workload("one").run().cells[1:]


def count_honest(label: str, subject: Subject, compiles: bool) -> tuple[int, int]:
    cells = cells_of(subject, honest_changes(subject, compiles))
    for cell in cells:
        worst = max(cell.layers.values(), default=0)
        print(f"{label} {cell.backend}: {cell.status}, at worst {worst:.2g}. {cell.reason[:300]}")
    return sum(cell.status == "ok" for cell in cells), len(cells)


def count_named(label: str, subject: Subject, faults: int, draw: random.Random) -> tuple[int, int]:
    paths = draw.sample(layers_that_run(subject), faults)
    backends: list[str | torchlap.Backend] = []
    for path in paths:
        layer, kind = subject.model.get_submodule(path), draw.choice(["scale", "noise"])
        forward = with_fault(layer, FAULT_SIZES[subject.model.dtype], kind)
        backends.append(changing(f"{kind}:{path}", [(layer, "forward", forward)]))
    named = 0
    for path, cell in zip(paths, cells_of(subject, backends), strict=True):
        if cell.status == "wrong" and f"the layer {path} " in cell.reason:
            named += 1
        else:
            print(f"{label} missed {cell.backend}: {cell.status}. {cell.reason[:300]}")
    return named, faults


def runs_of_a_check() -> float:
    """What a backend's check takes beyond its one checked run, in runs."""
    subject = language_model("HuggingFaceTB/SmolLM2-135M", torch.float32, tokens=32)
    calls: list[tuple[bool, float, float]] = []

    def timed(workload: torchlap.Workload, lap: torchlap.Lap) -> object:
        start, result = time.perf_counter(), subject.run()
        calls.append((lap.checking, start, time.perf_counter()))
        return result

    backend = honest_changes(subject, compiles=False)[0]
    study = torchlap.Study("cost", rounds=3, console=False, pairing="runs").pipeline(timed)
    study.backends(["default", backend]).workload("one").run()
    # The baseline's cold and checked runs come first, and then the backend's cold run.
    first_after = next(start for checking, start, _ in calls[3:] if not checking)
    run = statistics.median(end - start for checking, start, end in calls if not checking)
    return (first_after - calls[2][2]) / run - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--faults", type=int, default=9, help="for each model and dtype")
    parser.add_argument("--compile", nargs="*", default=["bert", "vit", "flux"])
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    transformers.logging.set_verbosity_error()
    print(f"The check of SmolLM2 takes as long as {runs_of_a_check():.1f} runs", flush=True)
    draw, honest, faults = random.Random(flags.seed), [], []
    for name in flags.models:
        for dtype in FAULT_SIZES:
            start, subject, label = time.monotonic(), SUBJECTS[name](dtype), f"{name} {dtype}"
            honest.append(count_honest(label, subject, name in flags.compile))
            faults.append(count_named(label, subject, flags.faults, draw))
            print(f"{label}: {time.monotonic() - start:.0f} s", flush=True)
    for what, counts in (("honest changes are ok", honest), ("faults are named", faults)):
        print(f"{sum(c[0] for c in counts)} of {sum(c[1] for c in counts)} {what}")


if __name__ == "__main__":
    main()
