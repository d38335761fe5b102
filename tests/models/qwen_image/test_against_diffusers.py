"""The pipeline against diffusers' QwenImagePipeline, on a tiny model that diffusers saved."""

import json
import shutil

import pytest

pytestmark = pytest.mark.reference

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch")
peer = pytest.importorskip("peers.diffusion")

# These match tests/programs/diffusion_outputs.cpp.
SETTINGS = {"width": 80, "height": 48, "num_inference_steps": 3}
SEED = 7
CFG_SCALE = 3.0

PROMPTS = ["a red fox", 'Cafe\u0301 sign: "OPEN 24h", it\'s 雪 in the harbour town  at dawn\n' * 2]
NEGATIVE = "mist, low light"
QUICK = ["--rounds", 1, "--threads", 1, "--backends", "native", "--seed", SEED]
QUICK += ["--width", 80, "--height", 48, "--steps", 3]


@pytest.fixture(scope="module")
def pipeline():
    torch.set_num_threads(1)
    made = peer.make_pipeline(
        peer.Sizes(text_width=32, layers=2, heads=2, vae_width=4, vae_blocks=1)
    )
    # Fresh norms are all 1 and the text encoder's biases 0, which would hide a mix-up among them.
    with torch.no_grad():
        for part in (made.text_encoder, made.transformer, made.vae):
            for weight in part.parameters():
                is_matrix = weight.numel() > weight.shape[0]
                spread = weight[0].numel() ** -0.5 if is_matrix else 0.2
                weight.add_(spread * torch.randn_like(weight))
    return made


@pytest.fixture(scope="module")
def saved(pipeline, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen-image")
    pipeline.save_pretrained(folder)
    return folder


def draw(pipeline, prompts, guided=False):
    """Diffusers' final latents, and its images as [batch, height, width, RGB]."""
    latents = []
    images = pipeline(
        prompts,
        negative_prompt=[NEGATIVE] * len(prompts) if guided else None,
        true_cfg_scale=CFG_SCALE if guided else 1.0,
        generator=torch.Generator().manual_seed(SEED),
        output_type="np",
        callback_on_step_end=lambda _pipeline, _step, _time, state: (
            latents.append(state["latents"]) or {}
        ),
        **SETTINGS,
    ).images
    return {"latents": latents[-1].numpy(), "images": images}


def assert_agreement(pipeline, dump, tolerance):
    for workload, prompts in {"single": PROMPTS[:1], "batch": PROMPTS}.items():
        for suffix in ("", "_cfg"):
            for name, expected in draw(pipeline, prompts, guided=bool(suffix)).items():
                assert expected.std() > 0.1
                for backend in ("native", "flash_varlen"):
                    file = dump / f"{workload}{suffix}.{backend}.{name}"
                    ours = np.fromfile(file, np.float32).reshape(expected.shape)
                    assert np.abs(ours - expected).max() < tolerance, file.name


def assert_saved_images(pipeline, folder, prompts):
    from PIL import Image

    for number, expected in enumerate(draw(pipeline, prompts)["images"], 1):
        ours = np.asarray(Image.open(folder / f"native-{number}.png"))
        assert ours.shape == expected.shape
        assert np.abs(ours - 255 * expected).max() < 0.5 + 255e-3


def test_latents_and_images_agree(pipeline, saved, run, tmp_path):
    run("diffusion_outputs", saved, "fp32", NEGATIVE, *PROMPTS)
    assert_agreement(pipeline, tmp_path / "dump", 1e-3)


def test_half_precision_stays_close(pipeline, saved, run, tmp_path):
    run("diffusion_outputs", saved, "fp16", NEGATIVE, *PROMPTS)
    assert_agreement(pipeline, tmp_path / "dump", 0.1)


def lay_out_as_published(pipeline, folder):
    """Shards, transformers 4's names and flat config, and a tokenizer with no tokenizer.json."""
    from safetensors.torch import save_file

    for part in ("text_encoder", "transformer", "tokenizer"):
        shutil.rmtree(folder / part)
        (folder / part).mkdir()
    pipeline.transformer.save_pretrained(folder / "transformer", max_shard_size="100KB")

    weights = {
        name.replace("model.language_model.", "model.").replace("model.visual.", "visual."): value
        for name, value in pipeline.text_encoder.state_dict().items()
    }
    shards = {name: f"model-0000{1 + i % 4}-of-00004.safetensors" for i, name in enumerate(weights)}
    for shard in set(shards.values()):
        own = {name: weights[name] for name in weights if shards[name] == shard}
        save_file(own, folder / "text_encoder" / shard)
    config = pipeline.text_encoder.config.text_config.to_dict()
    rope = config.pop("rope_parameters")
    config |= {
        "architectures": ["Qwen2_5_VLForConditionalGeneration"],
        "model_type": "qwen2_5_vl",
        "rope_theta": rope["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rope["mrope_section"]},
        "sliding_window": 32768,
        "vision_config": pipeline.text_encoder.config.vision_config.to_dict(),
    }

    tokenizer = json.loads(pipeline.tokenizer.backend_tokenizer.to_str())
    added = {token.pop("id"): token for token in tokenizer["added_tokens"]}
    vocabulary = {
        text: id_ for text, id_ in tokenizer["model"]["vocab"].items() if id_ not in added
    }
    merges = [" ".join(pair) for pair in tokenizer["model"]["merges"]]
    (folder / "tokenizer/merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), "utf-8")
    for name, document in {
        "text_encoder/config.json": config,
        "text_encoder/model.safetensors.index.json": {"weight_map": shards},
        "tokenizer/vocab.json": vocabulary,
        "tokenizer/tokenizer_config.json": {"added_tokens_decoder": added},
    }.items():
        (folder / name).write_text(json.dumps(document))


def test_the_published_layout_loads_from_the_hub_cache(pipeline, saved, measure, tmp_path):
    snapshot = tmp_path / "hub/models--Qwen--Qwen-Image/snapshots/0123abcd"
    lay_out_as_published(pipeline, shutil.copytree(saved, snapshot))
    prompts = ["--prompt", PROMPTS[0], "--prompt", PROMPTS[1]]
    offline = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    arguments = ["diffusion", "--model", "Qwen/Qwen-Image", "--save-images", *QUICK, *prompts]
    assert measure("torchlap", *arguments, env=offline)["identity"]["model"].startswith("digest")
    assert_saved_images(pipeline, tmp_path / "out/images/batch", PROMPTS)


@pytest.mark.parametrize(
    "settings",
    [
        {"use_dynamic_shifting": False, "shift": 3.0, "shift_terminal": None},
        {"time_shift_type": "linear", "num_train_timesteps": 500},
    ],
)
def test_other_schedules_and_an_overlong_prompt(pipeline, measure, tmp_path, settings):
    scheduler = type(pipeline.scheduler).from_config(pipeline.scheduler.config, **settings)
    other = type(pipeline)(**{**pipeline.components, "scheduler": scheduler})
    other.save_pretrained(tmp_path / "model")
    prompt = "gulls above the masts, " * 120
    arguments = ["diffusion", "--model", "model", "--save-images", "--prompt", prompt, *QUICK]
    (cell,) = measure("torchlap", *arguments)["cells"]
    assert cell["metrics"]["text_tokens"]["value"] == 512
    assert any("over 512 tokens" in warning for warning in cell["warnings"])
    assert_saved_images(other, tmp_path / "out/images/single", [prompt])


def test_the_peer_benchmark_compares_like_with_like(measure):
    pipeline = peer.make_pipeline(peer.Sizes())
    for cell in measure("torchlap", "diffusion", *QUICK)["cells"]:
        peer.require_same_work(pipeline, cell)
