"""What lossy backends may lose, and the figures that say what they do lose."""

import json

import pytest
from models.checkpoints import GPT2, SMOLLM2, real

INT8 = "example::int8"
TEXT = "The ferry doesn't run when the river is high, so in 1987 they walked to the bridge instead."


def figures(cell):
    return {name: metric["value"] for name, metric in cell["metrics"].items()}


@pytest.fixture
def compare(run, tmp_path):
    """The cells of a study whose backends return these tensors."""

    def compare_tensors(output, dtype, tensors, part=""):
        from safetensors.torch import save_file

        file = tmp_path / f"{output}.safetensors"
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, file)
        first, *others = (f"use={name}" for name in tensors)
        done = run("compare_stored", file, dtype, first, *(other + part for other in others))
        return json.loads(done.stdout)["cells"]

    return compare_tensors


@pytest.mark.reference
def test_the_figures_of_logits_are_scipys(compare):
    import torch
    from scipy import spatial, special, stats

    torch.manual_seed(0)
    right = 4 * torch.randn(3, 20, 50, dtype=torch.float64) - 100
    lossy = right + 0.5 * torch.randn_like(right) + 7
    found = figures(compare("logits", "fp32", {"a": right, "b": lossy}, "+tolerance=0.5")[1])
    p, q = (special.softmax(logits.numpy(), axis=-1) for logits in (right, lossy))
    assert found["kl_divergence"] == pytest.approx(stats.entropy(p, q, axis=-1).mean())
    assert found["top1_agreement"] == pytest.approx(100 * (p.argmax(-1) == q.argmax(-1)).mean())
    assert found["top1_agreement"] < 100
    a, b = ((logits - logits.mean(-1, True)).flatten().numpy() for logits in (right, lossy))
    assert found["cosine"] == pytest.approx(1 - spatial.distance.cosine(a, b))
    assert found["error"] == pytest.approx(spatial.distance.euclidean(a, b) / (a @ a) ** 0.5)


@pytest.mark.reference
@pytest.mark.parametrize("form", ["channels last", "channels first", "bytes"])
def test_the_figures_of_images_are_scikit_images(compare, form):
    import torch
    from skimage import metrics

    torch.manual_seed(0)
    right = torch.rand(2, 24, 31, 3, dtype=torch.float64).cumsum(2) / 31
    pair = [right, (right + 0.03 * torch.randn_like(right)).clamp(0, 1)]
    if form == "bytes":
        pair = [(255 * images).byte() for images in pair]
    a, b = (images.permute(0, 3, 1, 2) if form == "channels first" else images for images in pair)
    cell = compare("images", "fp32", {"a": a, "b": b}, "+tolerance=0.2")[1]
    assert cell["status"] == "ok"
    a, b = (images.numpy() for images in pair)
    top = 255 if form == "bytes" else 1
    each = [
        metrics.structural_similarity(*images, channel_axis=-1, data_range=top)
        for images in zip(a, b, strict=True)
    ]
    assert figures(cell)["ssim"] == pytest.approx(sum(each) / len(each))
    psnr = metrics.peak_signal_noise_ratio(a, b, data_range=top)
    assert figures(cell)["psnr"] == pytest.approx(psnr)


@pytest.mark.reference
@pytest.mark.parametrize("name", [GPT2, SMOLLM2])
def test_bf16_logits_pass_unless_every_activation_is_too_large(compare, name):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(real(name))(TEXT, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(real(name), dtype=torch.bfloat16)
    logits = {}
    with torch.no_grad():
        for attention in ("sdpa", "eager"):
            model.set_attn_implementation(attention)
            logits[attention] = model(ids).logits
        for path, module in model.named_modules():
            if path.endswith(("mlp.act", "mlp.act_fn")):
                module.register_forward_hook(lambda _module, _inputs, output: 1.4 * output)
        logits["too_large"] = model(ids).logits
    assert [cell["status"] for cell in compare("logits", "bf16", logits)] == ["ok", "ok", "wrong"]


@pytest.mark.reference
@pytest.mark.parametrize("name", [GPT2, SMOLLM2])
def test_right_kernels_pass_in_bf16_on_published_weights(measure, name):
    job = ["--checkpoint", real(name), "--dtype", "bf16", "--device", "cpu", "--rounds", 1]
    sizes = ["--prompt-length", 24, "--max-new-tokens", 4, "--batch-size", 2]
    backends = "native,math,flash_varlen,native+kv_cache=off"
    results = measure("torchlap", "llm", *job, *sizes, "--backends", backends)
    assert {cell["status"] for cell in results["cells"]} == {"ok"}


@pytest.mark.parametrize(
    ("job", "quality"),
    [
        (
            ["llm", "--max-new-tokens", 4, "--prompt-length", 32],
            {"kl_divergence", "top1_agreement"},
        ),
        (["diffusion", "--steps", 2, "--size", 64], {"psnr", "ssim"}),
        (["kernels", "--input-file", "cases.txt"], set()),
    ],
)
def test_the_int8_example_is_ranked_with_the_part_that_its_message_names(
    measure, run, build, tmp_path, job, quality
):
    (tmp_path / "cases.txt").write_text("attention batch=2 heads=4 q=64 kv=64 dim=32\n")
    job = [*job, "--device", "cpu", "--rounds", 1, "--load", build / "lib/libexample_int8_cpu.so"]
    strict = measure("torchlap", *job, "--backends", f"native,{INT8}", status=1)
    reasons = [cell["reason"] for cell in strict["cells"] if cell["backend"] == INT8]
    needed = max(float(reason.split("+tolerance=")[1].split()[0]) for reason in reasons)

    lossy = f"{INT8}+tolerance={needed}"
    results = measure("torchlap", *job, "--backends", f"native,{lossy}")
    assert {comparison["backend"] for comparison in results["comparisons"]} == {lossy}
    found = figures(results["cells"][1])
    assert figures(results["cells"][0])["error"] < 1e-5 < found["error"] <= found["tolerance"]
    assert quality <= set(found)
    assert "lossy" in (tmp_path / "out/results.md").read_text()
    assert "speed against error" in (tmp_path / "out/errors.svg").read_text()

    run("torchlap", "check", "out/results.json", "--golden", "golden.json", "--update")
    golden = json.loads((tmp_path / "golden.json").read_text())
    [entries] = golden["devices"].values()
    for bound, status in ((found["error"], 0), (found["error"] / 2, 1)):
        entries[1]["error"] = bound
        (tmp_path / "golden.json").write_text(json.dumps(golden))
        done = run(
            "torchlap", "check", "out/results.json", "--golden", "golden.json", status=status
        )
        assert "Relative error" in done.stdout
