"""How often the layer check calls an honest change wrong, and how often it names a seeded fault."""

import argparse
import contextlib
import random
import statistics
import sys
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


@dataclass
class Setup:
    device: torch.device
    dtype: torch.dtype
    published: bool

    def model(self, kind: Any, name: str, same_shapes: Any) -> Any:
        if self.published:
            return kind.from_pretrained(name, dtype=self.dtype).to(self.device)
        torch.manual_seed(0)
        return kind.from_config(same_shapes).to(self.device, self.dtype).eval()

    def texts(self, name: str, side: str) -> Any:
        if self.published:
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            return tokenizer(PROMPTS, padding=True, return_tensors="pt").to(self.device)
        mask = (torch.arange(16) < torch.tensor([[16], [3]])).long().to(self.device)
        mask = mask.flip(1) if side == "left" else mask
        ids = (5000 * noise(2, 16).abs()).long().to(self.device)
        return {"input_ids": ids * mask, "attention_mask": mask}


def noise(*sizes: int) -> torch.Tensor:
    return torch.randn(*sizes, generator=torch.Generator().manual_seed(sum(sizes)))


def language_model(setup: Setup, name: str, shapes: Any, tokens: int) -> Subject:
    model = setup.model(transformers.AutoModelForCausalLM, name, shapes)
    inputs = setup.texts(name, "left")
    return Subject(
        model, lambda: model.generate(**inputs, max_new_tokens=tokens, do_sample=False), True
    )


def gpt2(setup: Setup) -> Subject:
    return language_model(setup, "openai-community/gpt2", transformers.GPT2Config(), 6)


def smollm2(setup: Setup, tokens: int = 6) -> Subject:
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
    counts = {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
    shapes = transformers.AutoConfig.for_model("llama", **sizes, **counts)
    return language_model(setup, "HuggingFaceTB/SmolLM2-135M", shapes, tokens)


def bert(setup: Setup) -> Subject:
    name = "google-bert/bert-base-uncased"
    model = setup.model(transformers.AutoModel, name, transformers.BertConfig())
    inputs = setup.texts(name, "right")
    return Subject(model, lambda: model(**inputs))


def vit(setup: Setup) -> Subject:
    kind = transformers.AutoModelForImageClassification
    shapes = transformers.AutoConfig.for_model("vit", num_labels=1000)
    model = setup.model(kind, "google/vit-base-patch16-224", shapes)
    image = F.interpolate(noise(1, 3, 14, 14), size=224, mode="bicubic").tanh().to(setup.device)
    return Subject(model, lambda: model(image.to(model.dtype)))


def whisper(setup: Setup) -> Subject:
    kind = transformers.AutoModelForSpeechSeq2Seq
    model = setup.model(kind, "openai/whisper-tiny", transformers.WhisperConfig())
    sound = (torch.arange(48000) ** 1.3 / 200).sin() + 0.1 * noise(48000)
    extract: Any = transformers.WhisperFeatureExtractor()
    features = extract(sound.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    features = features.to(setup.device)
    options = {"max_new_tokens": 4, "language": "en" if setup.published else None}
    return Subject(model, lambda: model.generate(features.to(model.dtype), **options), True)


def flux(setup: Setup) -> Subject:
    """Two blocks of each kind with random weights, under a plain loop of four steps."""
    import diffusers

    torch.manual_seed(0)
    kind: Any = diffusers.FluxTransformer2DModel
    sizes = {"joint_attention_dim": 32, "pooled_projection_dim": 32, "axes_dims_rope": (8, 12, 12)}
    heads = {"attention_head_dim": 32, "num_attention_heads": 4}
    model = kind(num_layers=2, num_single_layers=2, **heads, **sizes)
    model = model.to(setup.device).to(setup.dtype).eval()
    places = torch.cartesian_prod(torch.zeros(1), torch.arange(8.0), torch.arange(8.0))
    ids = (places.to(setup.device), torch.zeros(16, 3, device=setup.device))

    def denoise() -> torch.Tensor:
        drawn = (noise(1, 64, 64), noise(1, 16, 32), noise(1, 32))
        latents, text, pooled = (tensor.to(setup.device, model.dtype) for tensor in drawn)
        for level in (1, 0.75, 0.5, 0.25):
            step = torch.tensor([level], dtype=model.dtype, device=setup.device)
            velocity = model(latents, text, pooled, step, *ids).sample
            latents = latents - 0.25 * velocity
        return latents

    return Subject(model, denoise)


SUBJECTS = {make.__name__: make for make in (gpt2, smollm2, bert, vit, whisper, flux)}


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
    on_gpu = model.device.type == "cuda"
    norms = [m for m in model.modules() if type(m).__name__.endswith(("RMSNorm", "LayerNorm"))]
    changes: list[str | torchlap.Backend] = [
        torchlap.Backend("sdpa_math", lambda: attention.sdpa_kernel(attention.SDPBackend.MATH)),
        f"{'efficient' if on_gpu else 'flash'}+inference_mode=on",
        changing("norms", [(norm, "forward", other_norm(norm)) for norm in norms]),
    ]
    if isinstance(model, transformers.PreTrainedModel):
        changes.append(changing("own_eager", [(model.config, "_attn_implementation", "eager")]))
    if subject.generates:
        cache = (model.generation_config, "cache_implementation", "static")
        changes.append(changing("static_cache", [cache]))
    if model.dtype == torch.float32:
        changes += ["autocast=bf16", torchlap.variant(model, lambda m: m.bfloat16(), name="bf16")]
        changes += ["tf32=on", "autocast=fp16"] if on_gpu else []
    return changes + ([torchlap.compiled(model)] if compiles else [])


def with_fault(layer: torch.nn.Module, size: float, kind: str) -> Callable[..., torch.Tensor]:
    def forward(*args: Any, **kwargs: Any) -> torch.Tensor:
        right: torch.Tensor = type(layer).forward(layer, *args, **kwargs)
        signs = noise(right.size(-1)).sign() if kind == "noise" else torch.ones(())
        return (right * (1 + size * signs.to(right.device))).to(right.dtype)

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
    where = {"device": subject.model.device, "dtype": subject.model.dtype}
    study = torchlap.Study("layers", rounds=1, console=False, pairing="runs", **where)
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


def runs_of_a_check(setup: Setup) -> float:
    """What a backend's check takes beyond its one checked run, in runs."""
    subject = smollm2(setup, tokens=32)
    calls: list[tuple[bool, float, float]] = []

    def timed(workload: torchlap.Workload, lap: torchlap.Lap) -> object:
        start, result = time.perf_counter(), subject.run()
        calls.append((lap.checking, start, time.perf_counter()))
        return result

    backend = honest_changes(subject, compiles=False)[0]
    study = torchlap.Study("cost", device=setup.device, rounds=3, console=False, pairing="runs")
    study.pipeline(timed).backends(["default", backend]).workload("one").run()
    # The baseline's cold and checked runs come first, and then the backend's cold run.
    first_after = next(start for checking, start, _ in calls[3:] if not checking)
    run = statistics.median(end - start for checking, start, end in calls if not checking)
    return (first_after - calls[2][2]) / run - 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--faults", type=int, default=9, help="for each model and dtype")
    parser.add_argument("--compile", nargs="*", default=["bert", "vit", "flux"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--no-cost", action="store_true", help="do not time the check")
    flags = parser.parse_args()
    transformers.logging.set_verbosity_error()
    setups = [Setup(flags.device, dtype, not flags.random_weights) for dtype in FAULT_SIZES]
    if not flags.no_cost:
        print(f"The check of SmolLM2 takes as long as {runs_of_a_check(setups[0]):.1f} runs")
    draw, honest, faults = random.Random(flags.seed), [], []
    for name in flags.models:
        for setup in setups:
            start, subject, label = time.monotonic(), SUBJECTS[name](setup), f"{name} {setup.dtype}"
            honest.append(count_honest(label, subject, name in flags.compile))
            faults.append(count_named(label, subject, flags.faults, draw))
            print(f"{label}: {time.monotonic() - start:.0f} s", flush=True)
    for what, counts in (("honest changes are ok", honest), ("faults are named", faults)):
        print(f"{sum(c[0] for c in counts)} of {sum(c[1] for c in counts)} {what}")
    return 0 if all(ok == count for ok, count in honest + faults) else 1


if __name__ == "__main__":
    sys.exit(main())
