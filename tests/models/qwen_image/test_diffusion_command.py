"""`torchlap diffusion` on the built-in models, and on bad input."""

import json

import pytest

TINY = ["diffusion", "--device", "cpu", "--threads", 1, "--size", 64, "--steps", 2]


def statuses(results):
    return {(cell["workload"], cell["backend"]): cell["status"] for cell in results["cells"]}


@pytest.fixture
def faulty(build):
    return ["--load", build / "lib/libfaulty_kernels.so"]


def test_the_default_study_reports_stages_rates_and_images(measure, tmp_path):
    from PIL import Image

    results = measure("torchlap", *TINY, "--height", 32, "--rounds", 1, "--save-images")
    assert statuses(results) == {
        (workload, backend): "ok"
        for workload in ("single", "batch")
        for backend in ("native", "math", "flash", "flash_varlen")
    }
    assert results["environment"]["model"] == "small"
    for cell in results["cells"]:
        metrics = {name: metric["value"] for name, metric in cell["metrics"].items()}
        stages = {stage["name"]: stage for stage in cell["stages"]}
        images = {"single": 1, "batch": 2}[cell["workload"]]
        assert list(stages) == ["encode", "denoise", "denoise/step", "decode"]
        assert stages["denoise/step"]["count"] == 2
        assert cell["metrics"]["weight_bytes"]["unit"] == "bytes"
        assert metrics["images_per_second"] == pytest.approx(images / cell["samples_s"][0])
        assert metrics["steps_per_second"] == pytest.approx(2 / stages["denoise"]["seconds"])
        files = list((tmp_path / "out/images" / cell["workload"]).glob(cell["backend"] + "-*.png"))
        assert [Image.open(file).size for file in files] == [(64, 32)] * images


def test_kernels_that_mishandle_the_mask_are_wrong_on_the_batch_alone(measure, faulty):
    kernels = ["faulty::first_keys", "faulty::ignores_mask"]
    backends = ["--backends", ",".join(["native", *kernels])]
    results = measure("torchlap", *TINY, *faulty, *backends, "--rounds", 1, status=1)
    for kernel in kernels:
        assert statuses(results)["single", kernel] == "ok"
        assert statuses(results)["batch", kernel] == "wrong"
    assert {comparison["workload"] for comparison in results["comparisons"]} == {"single"}


def test_a_crash_a_hang_and_a_flood_leave_the_others_their_verdicts(run, faulty, tmp_path):
    # A query at a time, the baseline is several times slower than the rest on any machine.
    kernels = ["tiled+tile=1", "segfaults", "hangs", "floods_stdout"]
    backends = ",".join([*(f"faulty::{kernel}" for kernel in kernels), "native"])
    arguments = ["--backends", backends, "--prompts", "word " * 250, "--rounds", 20, "--timeout", 8]
    done = run("torchlap", *TINY, *faulty, *arguments, "--out", "out", status=1)
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert list(statuses(results).values()) == ["ok", "crashed", "timeout", "ok", "ok"]
    assert "signal 11" in results["cells"][1]["reason"]
    assert [comparison["verdict"] for comparison in results["comparisons"]] == ["faster"] * 2
    assert "only noise" not in done.stdout


def test_a_prompt_file_fills_the_batch_in_turn(measure, tmp_path):
    (tmp_path / "prompts").write_bytes("one\r\n\r\ntwo, three".encode("utf-16"))
    arguments = ["--prompt-file", "prompts", "--batch", 3, "--backends", "native", "--rounds", 1]
    cells = measure("torchlap", *TINY, *arguments)["cells"]
    # The chat template adds 5 tokens to each.
    assert [cell["metrics"]["text_tokens"]["value"] for cell in cells] == [6, 6 + 8 + 6]


def test_a_single_guided_step_is_finite(measure):
    # Stretching a schedule of one step to its terminal level would divide 0 by 0.
    arguments = ["--size", 32, "--steps", 1, "--negative-prompt", "", "--batch", 1, "--rounds", 1]
    (cell,) = measure("torchlap", "diffusion", "--backends", "native", *arguments)["cells"]
    assert not any("NaN" in warning for warning in cell["warnings"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--size", 100], "the width is 100, and must be a multiple of 16"),
        (["--cfg-scale", 4], "--cfg-scale needs --negative-prompt"),
        (["--model", "./absent"], "'./absent' does not exist"),
        (["--model", "."], "model_index.json"),
        (["--model", "full", "--size", 16384, "--batch", 1024], "GB free"),
    ],
)
def test_bad_flags_are_refused(run, arguments, cause):
    assert cause in run("torchlap", "diffusion", *arguments, status=2).stderr


def write_configs(folder, file, change):
    """The published model's configs, which are diffusers' defaults, with one change."""
    configs = {
        "model_index.json": {"_class_name": "QwenImagePipeline"},
        "transformer/config.json": {"_class_name": "QwenImageTransformer2DModel"},
        "vae/config.json": {"_class_name": "AutoencoderKLQwenImage"},
        "scheduler/scheduler_config.json": {"_class_name": "FlowMatchEulerDiscreteScheduler"},
        "text_encoder/config.json": {
            "model_type": "qwen2_5_vl",
            "vocab_size": 152064,
            "hidden_size": 3584,
            "intermediate_size": 18944,
            "num_hidden_layers": 28,
            "num_attention_heads": 28,
            "num_key_value_heads": 4,
            "max_position_embeddings": 128000,
        },
    }
    configs[file] |= change
    for name, config in configs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("model_index.json", {"_class_name": "FluxPipeline"}, 'must be "QwenImagePipeline"'),
        ("transformer/config.json", {"zero_cond_t": True}, '"zero_cond_t" is true'),
        ("transformer/config.json", {"num_layers": 2.5}, '"num_layers" is 2.5'),
        ("transformer/config.json", {"axes_dims_rope": [16, 56, 58]}, "add up to 128"),
        ("vae/config.json", {"latents_std": [1.0]}, "must be 16 numbers"),
        ("scheduler/scheduler_config.json", {"use_karras_sigmas": True}, "must be false"),
    ],
)
def test_a_setting_that_the_model_lacks_is_named(run, tmp_path, file, change, cause):
    write_configs(tmp_path / "model", file, change)
    message = run("torchlap", "diffusion", "--model", "model", status=2).stderr
    assert file in message
    assert cause in message


def test_a_hub_model_that_cannot_fit_is_refused_before_its_weights_are_fetched(run, tmp_path):
    snapshot = tmp_path / "hub/models--Qwen--Qwen-Image/snapshots/0123abcd"
    write_configs(snapshot, "transformer/config.json", {"num_attention_heads": 1024})
    offline = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    done = run("torchlap", "diffusion", "--model", "Qwen/Qwen-Image", status=2, env=offline)
    assert "GB free" in done.stderr
