"""The SDXL example on its tiny model, exported for real."""

import hashlib
import importlib.metadata
import importlib.util
import inspect
import json
import shutil
import sys
import zipfile
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

pytestmark = pytest.mark.reference

SCRIPT = Path(__file__).resolve().parents[2] / "examples/sdxl/export.py"


class Altered(torch.nn.Module):
    def __init__(self, module, alter):
        super().__init__()
        self.module, self.alter = module, alter

    def forward(self, *inputs):
        return self.alter(self.module(*inputs))


def slow_down(image):
    """Adds 5 GFLOP to a module that has under one million."""
    matrix = image.mean() * torch.eye(1400)
    return image + (matrix @ matrix).mean()


def make_exports(folder):
    spec = importlib.util.spec_from_file_location("sdxl_export", SCRIPT)
    export = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(export)
    with mock.patch.object(sys, "argv", ["export.py", "--model", "tiny", "--out", str(folder)]):
        export.main()

    def load(name):
        return torch.from_numpy(np.load(folder / f"{name}.npy"))

    def keep_first_latents(_pipeline, step, _time, tensors):
        if step == 0:
            np.save(folder / "latents.npy", tensors["latents"].numpy())
        return tensors

    pipeline = export.StableDiffusionXLPipeline.from_pretrained(
        folder / "tiny", add_watermarker=False
    )
    images = pipeline(
        export.PROMPT,
        negative_prompt=export.NEGATIVE_PROMPT,
        num_inference_steps=3,
        guidance_scale=export.GUIDANCE,
        latents=load("noise"),
        output_type="pt",
        callback_on_step_end=keep_first_latents,
    ).images
    np.save(folder / "image.npy", images.numpy())

    slowed = Altered(export.VaeDecoder(pipeline), slow_down)
    longer = Altered(
        export.PromptEncoder(pipeline), lambda out: (out[0], out[1] @ torch.ones(8, 8))
    )
    export.compile_package(slowed, (load("noise"),), folder / "slowed.pt2", export.QUICK_COMPILE)
    export.compile_package(
        longer, (load("ids_1"), load("ids_2")), folder / "longer.pt2", export.QUICK_COMPILE
    )


@pytest.fixture
def sdxl(build, tmp_path):
    """A copy of the exports, which are kept in the build folder as they take minutes to make."""
    recipe = SCRIPT.read_text() + "".join(
        map(inspect.getsource, (Altered, slow_down, make_exports))
    )
    versions = [importlib.metadata.version(name) for name in ("torch", "diffusers", "transformers")]
    folder = build / "exports" / hashlib.sha256(f"{recipe}{versions}".encode()).hexdigest()[:16]
    if not (folder / "done").exists():
        make_exports(folder)
        (folder / "done").touch()
    shutil.copytree(folder, tmp_path / "sdxl")
    shutil.copy(SCRIPT.with_name("suite.json"), tmp_path / "sdxl")
    return tmp_path / "sdxl"


@pytest.fixture
def run_suite(measure, sdxl):
    def run_entries(**options):
        flags = ("--device", "cpu", "--threads", 1, "--rounds", 5)
        results = measure("torchlap", "suite", sdxl / "suite.json", *flags, **options)
        return {cell["workload"]: cell for cell in results["cells"]}

    return run_entries


def test_the_suite_of_each_release_still_runs(run_suite, sdxl):
    suites = list(SCRIPT.parents[2].glob("tests/data/release-*/examples/sdxl/suite.json"))
    assert suites
    for suite in suites:
        shutil.copy(suite, sdxl)
        assert {cell["status"] for cell in run_suite().values()} == {"ok", "skipped"}


def test_the_suite_computes_what_diffusers_does(run_suite, sdxl):
    suite = json.loads((sdxl / "suite.json").read_text())
    suite["modules"][1]["expected"] = ["@latents.npy"]
    suite["pipelines"][0]["expected"] = ["@image.npy"]
    (sdxl / "suite.json").write_text(json.dumps(suite))
    assert np.load(sdxl / "image.npy").std() > 0.05

    cells = run_suite()
    assert "limited to the devices [fp8]" in cells.pop("unet_fp8")["reason"]
    assert [cell["status"] for cell in cells.values()] == ["ok"] * 5

    def metric(name):
        return {entry: cell["metrics"][name]["value"] for entry, cell in cells.items()}

    calls, weights = metric("dispatch_count"), metric("weight_bytes")
    assert (
        calls["end_to_end"]
        == calls["prompt_encoder"] + 3 * calls["scheduled_unet"] + calls["vae_decode"]
    )
    assert weights["unet_int8"] < 0.4 * weights["scheduled_unet"]
    assert (
        metric("code_bytes")["vae_decode"] + weights["vae_decode"]
        == (sdxl / "vae_decode.pt2").stat().st_size
    )


def test_the_suite_compares_attention_backends(measure, sdxl):
    suite = json.loads((sdxl / "suite.json").read_text())
    suite["pipelines"][0]["expected"] = ["@image.npy"]
    (sdxl / "suite.json").write_text(json.dumps(suite))
    flags = ("--entries", "end_to_end", "--device", "cpu", "--threads", 1, "--rounds", 2)
    backends = ("--backends", "native,math,flash_varlen")
    results = measure("torchlap", "suite", sdxl / "suite.json", *backends, *flags)
    assert [cell["status"] for cell in results["cells"]] == ["ok"] * 3
    assert [c["backend"] for c in results["comparisons"]] == ["math", "flash_varlen"]


def test_int8_weights_stay_close_to_diffusers(sdxl):
    inputs = [
        torch.from_numpy(np.load(sdxl / f"{name}.npy")) for name in ("noise", "states", "pooled")
    ]
    loader = torch._C._aoti.AOTIModelPackageLoader(
        str(sdxl / "unet_int8.pt2"), "model", False, 1, -1
    )
    latents = loader.run([*inputs, torch.zeros(1, dtype=torch.int64)])[0].numpy()
    expected = np.load(sdxl / "latents.npy")
    assert 0 < np.abs(latents - expected).max() < 0.02 * np.abs(expected).max()


def test_the_gate_reports_each_kind_of_regression_in_one_run(run, run_suite, sdxl, tmp_path):
    def failed_checks(*flags, status=0):
        # The slowed module takes far more than five times as long, however busy the machine is.
        gate = ("out/results.json", "--golden", "golden.json", "--tolerance", 5, *flags)
        run("torchlap", "check", *gate, status=status, env={"GITHUB_STEP_SUMMARY": ""})
        cases = ElementTree.parse(tmp_path / "out/junit.xml").iter("testcase")
        return {case.get("name") for case in cases if case.find("failure") is not None}

    run_suite()
    assert failed_checks("--update") == set()

    shutil.copy(sdxl / "slowed.pt2", sdxl / "vae_decode.pt2")
    shutil.copy(sdxl / "longer.pt2", sdxl / "prompt_encoder.pt2")
    with zipfile.ZipFile(sdxl / "unet_int8.pt2", "a") as package:
        package.writestr("unet_int8/extra/notes.txt", "x" * 10_000)
    run_suite()
    failed = failed_checks(status=1)
    assert failed >= {
        "vae_decode/default/median_time",
        "prompt_encoder/default/dispatch_count",
        "unet_int8/default/code_bytes",
    }
    exact = {name for name in failed if "unet" in name and not name.endswith("_time")}
    assert exact == {"unet_int8/default/code_bytes"}
