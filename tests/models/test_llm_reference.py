"""Tokens and logits against transformers, and the engine against plain generation."""

import json
import os
import shutil

import pytest
from models.checkpoints import (
    CORPUS,
    FALLBACK_STYLES,
    GPT2,
    LONGROPE_FACTORS,
    SMOLLM2,
    TINY,
    YARN,
    edit_json,
    real,
    train_tokenizer,
    write_tiny,
)

pytestmark = pytest.mark.reference

PROMPTS = ["The ferry doesn't run when the river is high in 1987", "Café", "So they'll walk"]
STEPS = 4
TEXTS = [
    *CORPUS[:3],
    "",
    " ",
    "a",
    "I'LL say it's 3.14159 or 1234567",
    "e\u0301 \u212b \u1100\u1161",
    "x \u00a0\u2003y\u0085z\u180e w",
    "a\r\n\r\n  b\n",
    "<|endoftext|>",
    "one<|start|>er <|start|> two<|endoftext|>",
    "\x00\x01\x1c\x7f\u00ad",
    "½ ٣٤ Ⅷ",
    "a" * 5000,
    " " * 300 + "end",
    "👩‍👩‍👧 <|im_start|>user",
    "<s>the river</s> the<s> <s>",
    " the \u2003</s>\u00a0\n the </s> ",
    "[REF]the [REF] river[REF]",
    "▁the▁ ▁▁river <0x41>",
]


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folders = {}

    def folder_of(name):
        if name not in folders:
            folders[name] = (
                write_tiny(name, tmp_path_factory.mktemp(name)) if name in TINY else real(name)
            )
        return folders[name]

    return folder_of


def generate(run, folder, *arguments):
    done = run(
        "torchlap", "generate", "--checkpoint", folder, "--device", "cpu", "--json", *arguments
    )
    return [json.loads(line) for line in done.stdout.split("\n") if line]


def reference(folder, prompts):
    """Each prompt alone: its ids, greedy tokens, and logits [steps, prompts, vocabulary]."""
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoModelForCausalLM

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    records, logits = [], []
    for prompt in prompts:
        ids = tokenizer.encode(prompt).ids
        output = model.generate(
            torch.tensor([ids]),
            attention_mask=torch.ones(1, len(ids)),
            max_new_tokens=STEPS,
            do_sample=False,
            eos_token_id=None,
            # With no cache, LongRoPE's change of frequencies reaches every token by definition.
            use_cache=model.config.model_type != "phi3",
            return_dict_in_generate=True,
            output_logits=True,
        )
        new = output.sequences[0, len(ids) :].tolist()
        records.append({"prompt_ids": ids, "output_ids": new, "text": tokenizer.decode(new, False)})
        logits.append(torch.cat(output.logits))
    return records, torch.stack(logits, 1).numpy()


def assert_logits(run, tmp_path, folder, prompts, theirs):
    import numpy

    run("llm_logits", folder, STEPS, *prompts)
    for backend in ["native", "math", "flash", "flash_varlen", "uncached"]:
        ours = numpy.fromfile(tmp_path / f"{backend}.f32", "f4").reshape(STEPS, len(prompts), -1)
        assert (ours.argmax(-1) == theirs.argmax(-1)).all(), backend
        assert (abs(ours - theirs).max(-1) <= 1e-4 * abs(theirs).max(-1)).all(), backend


@pytest.mark.parametrize("name", [*TINY, GPT2, SMOLLM2])
def test_tokens_and_logits_match_transformers_on_every_backend(run, tmp_path, checkpoint, name):
    folder = checkpoint(name)
    records, expected = reference(folder, PROMPTS)
    for count in (1, len(PROMPTS)):
        assert_logits(run, tmp_path, folder, PROMPTS[:count], expected[:, :count])
    by_name = folder if name in TINY else name
    assert (
        generate(run, by_name, "--max-new-tokens", STEPS, "--ignore-eos", "--prompt", *PROMPTS)
        == records
    )


def test_longrope_gives_each_row_the_frequencies_of_its_own_length(run, tmp_path, checkpoint):
    folder = checkpoint("phi3_long")
    prompts = ["#$%&*+=?@^_~!()"[:count] for count in (15, 11, 10, 3)]
    records, expected = reference(folder, prompts)
    # The short context is 12: one is past it, two pass it at different steps, and one never does.
    assert [len(record["prompt_ids"]) for record in records] == [16, 12, 11, 4]
    assert_logits(run, tmp_path, folder, prompts, expected)


def older_rope(**scaling):
    return {"rope_parameters": None, "rope_theta": 300.0, "rope_scaling": scaling}


VARIANTS = {
    "yarn_added_by_hand": ("qwen2", older_rope(type="yarn", factor=4.0)),
    "yarn_tuned": (
        "llama2",
        older_rope(**YARN, beta_fast=4, beta_slow=0.5, truncate=False, mscale=2, mscale_all_dim=1),
    ),
    "yarn_amplitude": ("mistral", older_rope(**YARN, attention_factor=0.8)),
    "su": (
        "phi3_long",
        older_rope(type="su", **LONGROPE_FACTORS) | {"partial_rotary_factor": 0.75},
    ),
    "no_window": ("mistral", {"sliding_window": None}),
    "some_windows": ("mistral", {"layer_types": ["full_attention", "sliding_attention"]}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_settings_match_transformers(run, tmp_path, checkpoint, variant):
    name, changes = VARIANTS[variant]
    folder = shutil.copytree(checkpoint(name), tmp_path / "model")
    edit_json(folder / "config.json", **changes)
    assert_logits(run, tmp_path, folder, PROMPTS, reference(folder, PROMPTS)[1])


@pytest.fixture
def hub(tmp_path, checkpoint):
    """An `hf` that serves the folder "repository" as me/tiny, and logs its arguments.

    Like one before version 1.0, it keeps only the last --include.
    """
    shutil.copytree(checkpoint("mistral"), tmp_path / "repository")
    hf = tmp_path / "bin/hf"
    hf.parent.mkdir()
    hf.write_text(
        """#!/bin/sh
        cd "$(dirname "$0")/.." && echo "$*" >> downloads.txt
        snapshot=cache/models--me--tiny/snapshots/first
        while [ $# -gt 0 ]; do [ "$1" = --include ] && pattern=$2; shift; done
        mkdir -p $snapshot && find repository -name "$pattern" -exec cp {} $snapshot ';'
        """
    )
    hf.chmod(0o755)
    (tmp_path / "cache").mkdir()
    return {
        "PATH": f"{hf.parent}:{os.environ['PATH']}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "0",
    }


FROM_HUB = ["torchlap", "generate", "--checkpoint", "me/tiny", "--device", "cpu", "--prompt", "a"]


def test_weights_are_downloaded_after_the_config_and_once(run, tmp_path, hub):
    assert run(*FROM_HUB, env=hub).stdout == run(*FROM_HUB, env=hub).stdout
    *config, weights = (tmp_path / "downloads.txt").read_text().splitlines()
    assert len(config) == 4 and "safetensors" not in " ".join(config)
    assert "--include *.safetensors" in weights
    assert "--exclude consolidated*" in weights


@pytest.mark.parametrize("cache", ["~/cache", "$HOME/cache", "${HOME}/$PART"])
def test_the_caches_name_is_expanded_as_hf_does(run, tmp_path, hub, cache):
    run(*FROM_HUB, env=hub | {"HOME": str(tmp_path), "PART": "cache", "HF_HUB_CACHE": cache})
    assert (tmp_path / "cache/models--me--tiny/snapshots/first/model.safetensors").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mixtral"}, "'torchlap module'"),
        ({"quantization_config": {"quant_method": "awq"}}, "says that they are quantized"),
        ({"vocab_size": 1 << 24, "hidden_size": 1 << 20}, "GB free"),
    ],
)
def test_no_weights_are_downloaded_for_a_refused_model(run, tmp_path, hub, changes, message):
    edit_json(tmp_path / "repository/config.json", **changes)
    assert message in run(*FROM_HUB, env=hub, status=2).stderr
    assert "safetensors" not in (tmp_path / "downloads.txt").read_text()


@pytest.mark.parametrize(
    "style",
    ["gpt2", "spaced", "smollm2", "llama3", "qwen2", "phi4", *FALLBACK_STYLES, GPT2, SMOLLM2],
)
def test_tokenizer_matches_the_tokenizers_library(run, tmp_path, style):
    from tokenizers import Tokenizer

    file = real(style) / "tokenizer.json" if "/" in style else tmp_path / "tokenizer.json"
    if "/" not in style:
        train_tokenizer(style).save(str(file))
    (tmp_path / "texts.json").write_text(json.dumps(TEXTS))
    tokenizer = Tokenizer.from_file(str(file))
    for text, ours in zip(
        TEXTS, json.loads(run("tokenize", file, "texts.json").stdout), strict=True
    ):
        ids = tokenizer.encode(text).ids
        assert ours == {"ids": ids, "text": tokenizer.decode(ids, False)}, repr(text)


def test_older_config_spellings_and_a_list_of_end_tokens(run, tmp_path, checkpoint):
    folder = shutil.copytree(checkpoint("llama3"), tmp_path / "old")
    [before] = generate(run, folder, "--prompt", PROMPTS[0], "--max-new-tokens", 8)
    rope = json.loads((folder / "config.json").read_text())["rope_parameters"]
    rope["type"] = rope.pop("rope_type")
    edit_json(
        folder / "config.json",
        rope_parameters=None,
        rope_theta=rope.pop("rope_theta"),
        rope_scaling=rope,
    )
    end = before["output_ids"][5]
    edit_json(folder / "generation_config.json", eos_token_id=[399, end])
    [after] = generate(run, folder, "--prompt", PROMPTS[0], "--max-new-tokens", 8)
    assert after["output_ids"] == before["output_ids"][: before["output_ids"].index(end) + 1]


def test_resume_refuses_a_checkpoint_with_one_byte_changed(run, tmp_path, checkpoint):
    shard = next(shutil.copytree(checkpoint("llama3"), tmp_path / "model").glob("*-00002-*"))
    llm = ["torchlap", "llm", "--checkpoint", "model", "--backends", "native", "--rounds", 1]
    llm += ["--prompt", "a", "--max-new-tokens", 1, "--isolate", "none", "--resume"]
    run(*llm)
    weights = bytearray(shard.read_bytes())
    weights[-4] ^= 1
    shard.write_bytes(weights)
    assert "model is 'digest" in run(*llm, status=2).stderr


def truncate(file, size):
    file.write_bytes(file.read_bytes()[:size])


DAMAGE = {
    "it is truncated": lambda folder: truncate(next(folder.glob("*-00001-*")), -100),
    "truncated: its header takes": lambda folder: truncate(next(folder.glob("*-00001-*")), 20),
    "00002-of": lambda folder: next(folder.glob("*-00002-*")).unlink(),
    "no weights": lambda folder: (folder / "model.safetensors.index.json").unlink(),
    "tokenizer.json": lambda folder: truncate(folder / "tokenizer.json", 900),
    "such as tokenizer.model": lambda folder: (folder / "tokenizer.json").unlink(),
    "but the config implies [96, 64]": lambda folder: edit_json(
        folder / "config.json", intermediate_size=96
    ),
    "no tensor 'model.layers.2.": lambda folder: edit_json(
        folder / "config.json", num_hidden_layers=3
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_checkpoint_is_named(run, tmp_path, checkpoint, message):
    DAMAGE[message](shutil.copytree(checkpoint("llama3"), tmp_path / "model"))
    assert message in run("torchlap", "llm", "--checkpoint", "model", status=2).stderr


@pytest.mark.parametrize("name", [GPT2, "llama3", "qwen2_window", "mistral"])
def test_the_engine_gives_the_tokens_of_one_at_a_time_generation(run, checkpoint, name):
    kernels = ["paged"] if name == GPT2 else ["paged", "flash_varlen", "native"]
    report = json.loads(run("engine_tokens", checkpoint(name), *kernels).stdout)
    assert len(report["runs"]) == 4 * len(kernels)
    for served in report["runs"]:
        assert served["tokens"] == report["alone"], served["name"]
        assert (served["evictions"] > 0) == (served["name"] in ("eviction", "all"))
        assert (served["shared_tokens"] > 0) == (served["name"] in ("sharing", "all"))
