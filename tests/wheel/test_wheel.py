"""Installs the wheel that `./dev test-wheel` made, as a user would, outside the checkout."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import call

ROOT = Path(__file__).resolve().parents[2]
WHEEL = Path(os.environ["TORCHLAP_WHEEL"])
CMAKE = shutil.which("cmake")
SYSTEM_LIBRARIES = r"(lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so|ld-linux).*"
STUDY = """
import torch, torchlap
x = torch.randn(1, 2, 16, 8)
sdpa = torch.nn.functional.scaled_dot_product_attention
layer = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval()

def mine(q, k, v):
    return sdpa(q, k, v)

def doubles(q, k, v):
    return 2 * sdpa(q, k, v)

def run(workload):
    y = x[0]
    return layer(y, y, y, need_weights=False)[0] if workload.name == "fused" else sdpa(x, x, x)

def make_study(options):
    study = torchlap.Study("installed", options).pipeline(run).workload("plain").workload("fused")
    study.backends(["native", torchlap.kernel(mine), torchlap.kernel(doubles)])
    return study.fact("from", torchlap.__file__)

torchlap.main(make_study)
"""


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Nothing of the toolchain is in the environment while it lives."""
    folder = tmp_path_factory.mktemp("venv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.environ["USERS_PATH"])
        for name in ("CC", "CXX", "CMAKE_PREFIX_PATH", "CMAKE_CXX_COMPILER_LAUNCHER", "PYTHONPATH"):
            patch.delenv(name, raising=False)
        call("python3", "-m", "venv", folder)
        call(folder / "bin/pip", "install", "--only-binary=:all:", "--no-compile", WHEEL, "numpy")
        yield folder
    shutil.rmtree(folder)


@pytest.fixture
def package(venv):
    return next(venv.glob("lib/python*/site-packages/torchlap"))


@pytest.fixture
def cells(tmp_path, monkeypatch):
    """Runs a measuring command, and gives its cells."""
    monkeypatch.chdir(tmp_path)

    def measure(*command, status=0, **variables):
        arguments = [*map(str, command), "--rounds", "2", "--out", "out"]
        done = subprocess.run(arguments, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Fontconfig" not in done.stderr
        return json.loads(Path("out/results.json").read_text())["cells"]

    return measure


def test_it_pins_its_torch_and_needs_no_system_package(venv, package):
    minor = re.search(r"\+torch([\d.]+)-", WHEEL.name)[1]
    (metadata,) = package.parent.glob("torchlap-*.dist-info/METADATA")
    assert f"Requires-Dist: torch=={minor}.*\n" in metadata.read_text()
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    assert (metadata.parent / "licenses/libcsv/copyright").exists()
    for binary in (*package.glob("*.so"), *package.glob("bin/*"), *package.glob("lib/*.so*")):
        found = dict(re.findall(r"(\S+) => (\S+)", call("ldd", binary)))
        for name in re.findall(r"NEEDED.*\[(.*)\]", call("readelf", "--dynamic", binary)):
            assert re.fullmatch(SYSTEM_LIBRARIES, name) or found[name].startswith(str(venv)), name


def test_the_command_measures_a_model_and_draws(venv, cells):
    assert {cell["status"] for cell in cells(venv / "bin/torchlap", "llm")} == {"ok"}
    assert next(Path("out").rglob("*.png")).read_bytes().startswith(b"\x89PNG")


def test_a_study_takes_a_python_kernel(venv, cells):
    Path("study.py").write_text(STUDY)
    found = cells(venv / "bin/python", "study.py", status=1)
    assert [cell["status"] for cell in found] == ["ok", "ok", "wrong"] * 2
    assert f'"{venv}/lib' in Path("out/results.json").read_text()
    assert re.search(r"mine +ok", call(venv / "bin/torchlap", "report", "out/results.json"))


def test_kernels_reach_an_exported_package(venv, cells):
    call(venv / "bin/python", ROOT / "bench/gpu_bundle/parts/export_layer.py", ".", "--device=cpu")
    flags = ("--input=@input.npy", "--expected=@output.npy", "--backends=native,math,flash_varlen")
    found = cells(venv / "bin/torchlap", "module", "layer.pt2", *flags)
    assert [(cell["status"], cell["kernel"]) for cell in found] == [
        ("ok", kernel) for kernel in ("flash", "math", "flash_varlen")
    ]


@pytest.mark.skipif(
    "+torch2.16" not in WHEEL.name, reason="the stand-in needs headers that older wheels lack"
)
def test_find_package_and_cuda_timing_need_no_toolkit(package, cells):
    prefixes = f"-DCMAKE_PREFIX_PATH={package};{package.parent / 'torch'}"
    settings = (prefixes, f"-DCHECKOUT={ROOT}", "-DCMAKE_CUDA_COMPILER=/no/such/nvcc")
    call(CMAKE, "-S", ROOT / "tests/wheel/project", "-B", "made", *settings)
    call(CMAKE, "--build", "made", "--parallel", 2)
    assert "baseline" in call("made/embed")

    Path("cases.txt").write_text("attention batch=1 heads=2 q=64 kv=64 dim=64\n")
    flags = ("--input-file=cases.txt", "--backends=flash,efficient", "--device=cuda", "--no-verify")
    stand_in = str(Path("made/libcuda_stand_in.so").resolve())
    found = cells(package / "bin/torchlap", "kernels", *flags, LD_PRELOAD=stand_in)
    assert [(c["status"], c["notes"]["launch_gaps"]) for c in found] == [("ok", "removed")] * 2


@pytest.mark.parametrize("other", ["torch.__version__ = '2.1.0'", "torch.version.cuda = None"])
def test_another_torch_is_refused_by_name(venv, other):
    program = f"import torch; {other}; import torchlap"
    done = subprocess.run([venv / "bin/python", "-c", program], capture_output=True, text=True)
    assert re.search(
        r"built for torch 2\.\d+ with CUDA \d+, and torch (2\.1\.0|\S+ without CUDA)", done.stderr
    )
