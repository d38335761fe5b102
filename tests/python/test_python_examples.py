"""The examples on their tiny models, in this process, which imports diffusers only once."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.reference

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples/python"


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run_example(name, *flags):
        monkeypatch.setattr(sys, "argv", [name, "--isolate=none", f"--out={tmp_path}", *flags])
        with pytest.raises(SystemExit) as end:
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert end.value.code == 0
        return json.loads((tmp_path / "results.json").read_text())

    return run_example


def timed(results):
    return [(c["workload"], c["backend"]) for c in results["cells"] if c["status"] == "ok"]


def test_qwen_image(example):
    results = example("qwen_image.py", "--rounds=1")
    backends = ["native", "math", "flash_varlen", "diffusers_math"]
    assert timed(results) == [(w, b) for w in ("single", "batch") for b in backends]
    assert results["cells"][-1]["metrics"]["psnr"]["value"] > 60


def test_flux(example):
    results = example("flux.py", "--rounds=1")
    assert timed(results) == [("single", b) for b in ("native", "math", "plain_attention")]
    assert [stage["name"] for stage in results["cells"][0]["stages"]] == ["encode", "draw"]


@pytest.mark.parametrize("name", ["flux.py", "qwen_image.py"])
def test_a_backends_parameters_do_not_reach_diffusers(example, name):
    results = example(name, "--rounds=1", "--shard=0/2", "--backends=math+tolerance=0.01+threads=1")
    assert len(timed(results)) == 1


def test_generate_is_paired_by_calls(example):
    results = example("generate.py", "--param=new_tokens=6", "--pairing=calls", "--budget=0.5")
    assert len(timed(results)) == 6
    assert sum("paired_calls" in cell for cell in results["cells"]) == 4
    assert results["cells"][-1]["metrics"]["tokens"]["value"] == 12


def test_what_to_ship(example, tmp_path_factory, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import tiny_models
    import transformers

    transformers.set_seed(0)
    folder, tokenizer = tmp_path_factory.mktemp("llama"), tiny_models.byte_tokenizer()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    results = example("what_to_ship.py", str(folder), "--rounds=1", "--device=cpu")
    cells = {cell["backend"]: cell for cell in results["cells"]}
    assert len(timed(results)) == 5
    assert [name for name in cells if cells[name].get("differs")] == ["int8", "dynamic_int8"]
    size = {name: cells[name]["metrics"]["weight_bytes"]["value"] for name in list(cells)[1:]}
    assert size["bf16"] == size["static_cache"] / 2
    assert max(size["int8"], size["dynamic_int8"]) < 0.7 * size["static_cache"]


@pytest.mark.parametrize("name", ["test_plain_attention", "test_flex_attention"])
def test_kernels(name):
    runpy.run_path(str(EXAMPLES / "test_kernels.py"))[name]()


@pytest.mark.parametrize("page", ["python.md", "guides/trying-a-kernel.md"])
def test_the_manuals_programs_run(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"^```python run\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S
    )
    names = {}
    for block in blocks:
        exec(block, names)
        assert names["results"].exit_status() == int("first_try" in block)
    assert len(blocks) > 1
