"""The layer check on tiny transformers models, and the quality bar."""

import json
import random
import re
import sys
import urllib.request

import numpy as np
import PIL.Image
import pytest
import torch
from torch import nn

import torchlap

pytestmark = pytest.mark.reference

IDS = torch.randint(3, 300, (2, 9), generator=torch.Generator().manual_seed(0))
MASK = torch.tensor([[1] * 9, [0] * 4 + [1] * 5])
X = torch.randn(8, 64, generator=torch.Generator().manual_seed(1))


def llama(dtype=torch.float32):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=300, num_hidden_layers=3, initializer_range=0.1, **sizes
    )
    return transformers.LlamaForCausalLM(config).to(dtype).eval()


def measure(run, *backends, **options):
    study = torchlap.Study("layers", **{"rounds": 1, "console": False} | options)
    study.pipeline(torch.no_grad()(lambda workload: run()))
    return study.backends(["default", *backends]).workload("one").run()


def generating(model, tokens=12, **options):
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    return lambda: model.generate(IDS, attention_mask=MASK, pad_token_id=0, **lengths, **options)


def scaled(model, path, factor):
    def change(copy):
        copy.get_submodule(path).register_forward_hook(lambda _m, _in, out: out * factor)

    return torchlap.variant(model, change, name=path)


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float32, 1.001), (torch.bfloat16, 1.1)])
def test_a_fault_in_one_layer_is_named(dtype, factor):
    model = llama(dtype)
    leaves = [path for path, m in model.named_modules() if not list(m.children())]
    paths = random.Random(0).sample([path for path in leaves if "rotary" not in path], 6)
    results = measure(generating(model), *(scaled(model, path, factor) for path in paths))
    for path, cell in zip(paths, results.cells[1:], strict=True):
        assert cell.status == "wrong"
        assert cell.reason.startswith(f"the layer {path} gives a relative error of")
        assert "--quality" in cell.reason
        assert cell.layers[path] == pytest.approx(factor - 1, rel=0.1)


def test_a_wrong_input_is_the_work_of_the_layer_that_passed_it():
    model = llama()
    attention = "model.layers.1.self_attn"
    rescale = torchlap.variant(model, lambda m: setattr(m.get_submodule(attention), "scaling", 0.3))
    reason = measure(generating(model), rescale).cells[1].reason
    assert reason.startswith(f"the layer {attention} passes to {attention}.o_proj")


@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"use_cache": False}])
def test_honest_changes_pass_though_tokens_part(options):
    model = llama()
    changes = {
        "bf16": lambda m: m.bfloat16(),
        "own_eager": lambda m: m.bfloat16().set_attn_implementation("eager"),
    }
    backends = [torchlap.variant(model, change, name) for name, change in changes.items()]
    run = generating(model, 48, **options)
    results = measure(run, *backends, "autocast=bf16")
    for cell in results.cells[1:]:
        assert (cell.status, cell.reason) == ("ok", "")
        metrics = cell.metrics
        assert metrics["compared_tokens"] == 96
        assert 0 < metrics["kl_divergence_low"] < metrics["kl_divergence"] < 0.01
        assert metrics["top1_agreement_low"] < metrics["top1_agreement"]
        assert "every layer in 8 of 48 steps" in cell.notes["layers"]
    assert min(cell.metrics["top1_agreement"] for cell in results.cells[1:]) < 100


def test_a_fault_after_the_last_layer_shows_though_the_tokens_may_part():
    model = llama()
    run = generating(model)
    broken = torchlap.variant(model, lambda m: m.bfloat16())
    cell = measure(lambda: run() + (model.dtype == torch.bfloat16), broken).cells[1]
    assert cell.status == "wrong"
    assert "with every layer giving the baseline's values" in cell.reason


@pytest.mark.parametrize(
    "change", [{"tokens": 3}, {"do_sample": True}, {"repetition_penalty": 0.2}]
)
def test_another_way_to_draw_tokens_is_no_near_tie(change):
    model = llama()
    half = torchlap.variant(model, lambda m: m.bfloat16())
    run = lambda: generating(model, **(change if model.dtype == torch.bfloat16 else {}))()  # noqa: E731
    cells = measure(run, half, half + "tolerance=0.2").cells
    assert [cell.status for cell in cells] == ["ok", "wrong", "wrong"]


@pytest.mark.parametrize("options", [{"top_k": 5}, {"top_p": 0.5}])
def test_scores_may_differ_in_what_sampling_bans(options):
    model = llama()
    wanted = {"do_sample": True, "output_scores": True, "return_dict_in_generate": True}
    half = torchlap.variant(model, lambda m: m.bfloat16())
    assert measure(generating(model, 4, **wanted, **options), half).cells[1].status == "ok"


def test_a_key_padding_mask_marks_the_padding():
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(64, 4, 64, batch_first=True).eval()
    tokens, padding = torch.randn(2, 9, 64), MASK == 0

    def negating(where):
        def change(copy):
            copy.register_forward_hook(lambda _m, _in, out: out * (1 - 2 * where[..., None].int()))

        return torchlap.variant(model, change, f"negates {int(where.sum())}")

    cells = measure(
        lambda: model(tokens, None, padding), negating(padding), negating(~padding)
    ).cells
    assert [cell.status for cell in cells] == ["ok", "ok", "wrong"]


def test_labels_may_differ_at_ties_but_not_throughout():
    class Choose(nn.Module):
        sign = 1

        def forward(self, scores):
            return (self.sign * scores).argmax(-1)

    torch.manual_seed(0)
    scorer, x = nn.Sequential(nn.Linear(64, 20)), torch.randn(2000, 64)
    assert measure(lambda: scorer(x).argmax(-1), "autocast=bf16").cells[1].status == "ok"
    model = nn.Sequential(scorer, Choose())
    worst = torchlap.variant(model, lambda m: setattr(m[1], "sign", -1), "worst") + "autocast=bf16"
    cells = measure(lambda: model(x), "autocast=bf16", worst).cells
    assert [cell.status for cell in cells] == ["ok", "ok", "wrong"]


def test_experts_that_change_at_near_ties_are_no_fault():
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 8}
    config = transformers.MixtralConfig(
        vocab_size=300, num_hidden_layers=2, initializer_range=0.1, **sizes
    )
    model = transformers.MixtralForCausalLM(config).eval()
    half = torchlap.variant(model, lambda m: m.bfloat16())
    cell = measure(generating(model, 24), half).cells[1]
    assert (cell.status, cell.reason) == ("ok", "")


def test_a_draft_model_is_not_taken_for_the_model():
    model, draft = llama(), llama()
    draft.model.embed_tokens.weight.data.neg_()

    def generate(workload):
        assistant = draft if workload.params.get("assisted", False) else None
        return model.generate(IDS[:1], max_new_tokens=6, assistant_model=assistant)

    study = torchlap.Study("draft", rounds=1, console=False).pipeline(generate).workload("one")
    assert study.backends(["default", "assisted=on"]).run().exit_status() == 0


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_scripted_variant_gives_the_model_back():
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU())
    assert measure(lambda: model(X), torchlap.variant(model, torch.jit.script)).exit_status() == 0
    assert type(model) is nn.Sequential


def test_a_built_in_model_names_the_layer_between_builds(build, run, tmp_path):
    command = f"{build}/bin/torchlap"
    for name, preload in (("old", ""), ("new", build / "lib/liblarge_gelu.so")):
        (tmp_path / name).write_text(f'#!/bin/sh\nLD_PRELOAD={preload} exec {command} llm "$@"\n')
        (tmp_path / name).chmod(0o755)
    flags = ["--checkpoint", "openai-community/gpt2", "--dtype", "bf16", "--max-new-tokens", 8]
    flags += ["--prompts", "The capital of France is", "--device", "cpu", "--rounds", 1]
    run("torchlap", "compare", "--run", "./old", "./new", "--out", "out", "--", *flags, status=1)
    old, new = json.loads((tmp_path / "out/results.json").read_text())["cells"][:2]
    assert (old["status"], new["status"]) == ("ok", "wrong")
    assert "the layer model.layers.0.mlp.act_fn gives a relative error of 0.4 " in new["reason"]


def test_a_built_in_model_without_its_cache_passes_in_bf16(run):
    flags = ["--checkpoint", "openai-community/gpt2", "--dtype", "bf16", "--max-new-tokens", 16]
    flags += ["--prompts", "Once upon a time", "My favourite recipe, by the old mill, is"]
    backends = "native,math+kv_cache=off,flash_varlen+threads=1"
    run("torchlap", "llm", *flags, "--backends", backends, "--device", "cpu", "--rounds", 1)


def test_tuning_prefers_a_configuration_within_the_bar():
    def work(workload):
        rough = workload.params.get("rough", False)
        return X * 1.1 if rough else [X.sin() for _ in range(100)] and X

    study = torchlap.Study("tuned", rounds=2, console=False, quality="error=0.01").pipeline(work)
    cell = study.backends(["default", "rough=on|off"]).workload("one").run().cells[1]
    assert (cell.status, cell.notes["configuration"]) == ("ok", "rough=off")


def test_layers_that_make_up_for_each_other_are_no_fault():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(inplace=True), nn.Linear(64, 64, bias=False))

    def move_scale(copy, undone=0.5):
        copy[0].weight *= 2
        copy[0].bias *= 2
        copy[2].weight *= undone

    moved = torchlap.variant(model, move_scale, "moved")
    half_moved = torchlap.variant(model, lambda m: move_scale(m, 0.6), "half_moved")
    cells = measure(lambda: model(X), moved + "inference_mode=on", half_moved).cells
    assert [cell.status for cell in cells] == ["ok", "ok", "wrong"]


def test_fewer_steps_are_judged_by_the_final_outputs():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh())

    def integrate(workload):
        steps, x = workload.params.get("steps", 8), X
        for _ in range(steps):
            x = x + model(x) / steps
        return x

    study = torchlap.Study("steps", rounds=1, console=False).pipeline(integrate).workload("one")
    _, fewer, accepted = study.backends(["default", "steps=4", "steps=4+tolerance=0.1"]).run().cells
    assert (fewer.status, accepted.status) == ("wrong", "ok")
    assert fewer.reason.startswith("'output' differs")
    assert "not every step lined up" in fewer.notes["layers"]


def test_the_check_makes_compiled_code_compile_no_more():
    model, compilations = llama(torch.bfloat16), []

    def counting(graph, _inputs):
        compilations.append(graph)
        return lambda *inputs: [out * 1.004 for out in graph(*inputs)]

    block = torchlap.compiled(model.model.layers[1].mlp, backend=counting)
    cell = measure(lambda: model(IDS).logits, block).cells[1]
    assert cell.status == "ok"
    assert len(compilations) == 1
    assert "model.layers.1.mlp" in cell.layers
    assert "model.layers.1.mlp.up_proj" not in cell.layers


def rounded(model, bits):
    def change(copy):
        for weight in copy.parameters():
            step = weight.abs().max() / 2 ** (bits - 1)
            weight.copy_((weight / step).round() * step)

    return torchlap.variant(model, change, f"int{bits}")


def test_a_bar_decides_among_lossy_backends_and_can_be_moved_later(run, tmp_path):
    model = llama()
    work = generating(model, 4)
    backends = rounded(model, 8), rounded(model, 3)
    assert [cell.status for cell in measure(work, *backends).cells] == ["ok", "wrong", "wrong"]

    results = measure(work, *backends, quality="kl=0.01")
    assert [cell.status for cell in results.cells] == ["ok", "ok", "too_lossy"]
    assert results.exit_status() == 0
    assert results.comparison("one", "int3").speedup > 0
    assert results.choice("one") != "int3"
    assert "That is past the bar" in repr(results)
    results.write(tmp_path / "first")
    assert (tmp_path / "first/layers.svg").exists()

    def decide(bar):
        run("torchlap", "report", "first/results.json", "--quality", bar, "--out", "again")
        stored = json.loads((tmp_path / "again/results.json").read_text())
        return [cell["status"] for cell in stored["cells"]], stored["choices"]["one"]

    assert decide("measure") == (["ok"] * 3, "default")
    assert decide("kl=0") == (["ok", "too_lossy", "too_lossy"], "default")
    assert decide("kl=100")[0] == ["ok"] * 3
    for old, has_become in (("first", False), ("again", True)):
        sides = f"{old}/results.json", "first/results.json"
        done = run("torchlap", "compare", *sides, "--threshold", 5, status=int(has_become))
        assert ("has become too lossy" in done.stdout + done.stderr) == has_become


def test_no_bar_excuses_nan_or_another_shape():
    def spoiled(workload):
        return {"right": X, "nan": X * torch.nan, "short": X[1:]}[
            workload.params.get("how", "right")
        ]

    study = torchlap.Study("bar", rounds=1, console=False, quality="measure").pipeline(spoiled)
    cells = study.backends(["default", "how=nan", "how=short"]).workload("one").run().cells
    assert [cell.status for cell in cells] == ["ok", "wrong", "wrong"]


def test_variants_add_up_and_leave_the_model_as_it_was():
    model = nn.Linear(64, 64, bias=False)
    weight, seen = model.weight, set()
    twice = torchlap.variant(model, lambda m: m.weight.mul_(2), "twice")
    other = torchlap.variant(model, lambda m: nn.Sequential(m, nn.Identity()), "other")

    def run():
        seen.add((type(model).__name__, round((model(X).norm() / (X @ weight.T).norm()).item())))
        return X

    measure(run, twice, twice + other, other)
    assert seen == {("Linear", 1), ("Linear", 2), ("Sequential", 2), ("Sequential", 1)}
    assert type(model) is nn.Linear
    assert model.weight is weight


def test_a_variant_that_the_pipeline_does_not_reach_is_unused():
    model = nn.Sequential(nn.Linear(64, 64))
    inner, lossy = model[0], rounded(model, 8)
    assert measure(lambda: model(X), lossy, quality="measure").cells[1].status == "ok"
    assert measure(lambda: inner(X), lossy, quality="measure").cells[1].status == "unused"


def test_the_page_shows_texts_and_images_beside_the_baselines(tmp_path):
    image = torch.rand(1, 3, 400, 200, generator=torch.Generator().manual_seed(0))

    def draw(workload):
        lossy = workload.params.get("lossy", False)
        return {
            "text": "a cat sat " + ("<b>down" if lossy else "up"),
            "images": image * (1 - lossy / 9),
        }

    study = torchlap.Study("lost", rounds=1, console=False, quality="measure").pipeline(draw)
    study.backends(["default", "lossy=on"]).workload("one").run().write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "a cat sat </span> <b>up</b>" in page
    assert "a cat sat </span> <b>&lt;b&gt;down</b>" in page
    assert "6 dB less is twice the error" in page
    urls = re.findall(r'src="(data:image/png,[^"]*)"', page)
    theirs, ours = (PIL.Image.open(urllib.request.urlopen(url)) for url in urls)
    assert theirs.size == ours.size == (96, 192)
    assert np.mean(ours) / np.mean(theirs) == pytest.approx(8 / 9, abs=0.01)


SCRIPT = """
import torch, torchlap

def make_study(options):
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(3)))
    x = torch.randn(8, 64)
    off = torchlap.variant(model, lambda copy: copy[1].weight.mul_(1.01), "off")
    study = torchlap.Study("apart", options).pipeline(torch.no_grad()(lambda w: model(x)))
    return study.backends(["default", off, "autocast=bf16"]).workload("one")

torchlap.main(make_study)
"""


def test_layers_are_checked_between_processes(run, tmp_path):
    (tmp_path / "apart.py").write_text(SCRIPT)
    run(sys.executable, "apart.py", "--isolate=backend", "--rounds=1", "--out=out", status=1)
    _, off, half = json.loads((tmp_path / "out/results.json").read_text())["cells"]
    assert off["reason"].startswith("the layer 1 gives")
    assert (half["status"], len(half["layers"])) == ("ok", 4)


def mlp(dtype=torch.bfloat16):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64, bias=False)).to(dtype)


def test_a_strict_tolerance_does_not_loosen_the_check():
    model = mlp()
    cell = measure(lambda: model(X.bfloat16()), scaled(model, "1", 1.2) + "tolerance=0.001").cells[
        1
    ]
    assert cell.status == "wrong"


def test_products_in_half_precision_hide_no_fault_in_another_layer():
    model = mlp(torch.float32)

    def narrow(self, x):
        bias = 0 if self.bias is None else self.bias
        return nn.functional.linear(x.bfloat16(), self.weight.bfloat16()).float() + bias

    def in_bf16(copy):
        for layer in copy[::2]:
            layer.forward = narrow.__get__(layer)

    half = torchlap.variant(model, in_bf16, "half")
    _, honest, faulty = measure(lambda: model(X), half, half + scaled(model, "1", 1.2)).cells
    assert honest.status == "ok"
    assert faulty.reason.startswith("the layer 1 ")


@pytest.mark.parametrize("fault", ["between_models", "labels", "mask"])
def test_work_outside_the_layers_is_not_corrected_away(fault):
    first, second = mlp(), mlp()

    class Masked(nn.Module):
        def forward(self, x, attention_mask):
            return self.inner(x) * attention_mask[..., None]

    masked = Masked()
    masked.inner = first

    def run(workload):
        off, x = workload.params.get("off", False), X.bfloat16()
        if fault == "between_models":
            return second(first(x) * (1.24 if off else 1))
        if fault == "mask":
            return masked(x.view(2, 4, 64), torch.tensor([[1, 1, 1 - off, 1 - off]] * 2))
        labels = first(x.repeat(5, 1)).argmax(-1)
        return labels.where(torch.arange(40) % 5 > 0, -7) if off else labels

    study = torchlap.Study("outside", rounds=1, console=False).pipeline(torch.no_grad()(run))
    assert study.backends(["default", "off=true"]).run().cells[1].status == "wrong"


def test_a_caller_may_write_to_a_layers_own_buffer():
    class Keeps(nn.Linear):
        def forward(self, x):
            self.kept = super().forward(x)
            return self.kept

    class Edits(nn.Sequential):
        def forward(self, x):
            self[0](x.to(self[0].weight.dtype)).mul_(2)
            return self[1](self[0].kept)

    model = Edits(Keeps(64, 64), nn.Linear(64, 64))
    half = torchlap.variant(model, lambda copy: copy.bfloat16())
    assert measure(lambda: model(X), half).cells[1].status == "ok"
