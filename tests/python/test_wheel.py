"""Builds a wheel with the lane's flags, so that ccache has its objects, and installs it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import call

ROOT = Path(__file__).resolve().parents[2]
STUDY = """
import torch, torchlap
x = torch.randn(1, 2, 16, 8)
sdpa = torch.nn.functional.scaled_dot_product_attention

def mine(q, k, v):
    return sdpa(q, k, v)

def make_study(options):
    study = torchlap.Study("installed", options).pipeline(lambda workload: sdpa(x, x, x))
    return study.fact("from", torchlap.__file__).backends(["native", torchlap.kernel(mine)])

torchlap.main(make_study)
"""


@pytest.fixture(scope="module")
def venv(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    # Beside the lane's folder, since ccache takes paths as relative to the build.
    wheel_build = build.with_name(f"{build.name}-wheel")
    werror = re.search("TORCHLAP_WERROR:BOOL=(.*)", (build / "CMakeCache.txt").read_text())[1]
    settings = [f"-Cbuild-dir={wheel_build}", f"-Ccmake.define.TORCHLAP_WERROR={werror}"]
    pip = [sys.executable, "-m", "pip"]
    call(*pip, "wheel", "--no-build-isolation", "--no-deps", "-w", folder, *settings, ROOT)
    shutil.rmtree(wheel_build)

    call(sys.executable, "-m", "venv", "--without-pip", folder)
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "torch.pth").write_text(str(Path(pytest.__file__).parents[1]))
    (wheel,) = folder.glob("*.whl")
    call(*pip, "--python", folder / "bin/python", "install", "--no-deps", "--no-index", wheel)
    return folder


@pytest.fixture(autouse=True)
def outside_the_checkout(monkeypatch, tmp_path):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)


def test_an_install_runs_a_study_and_the_command(venv, tmp_path):
    (tmp_path / "study.py").write_text(STUDY)
    call(venv / "bin/python", "study.py", "--rounds", 2, "--out", "out")
    assert f'"{venv}/lib' in (tmp_path / "out/results.json").read_text()
    assert re.search(r"mine +ok", call(venv / "bin/torchlap", "report", "out/results.json"))
    (package,) = venv.glob("lib/python*/site-packages/torchlap")
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    assert str(ROOT) not in call("ldd", *package.glob("*.so"), package / "bin/torchlap")


def test_another_torch_is_refused_by_name(venv, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.1.0'")
    done = subprocess.run(
        [venv / "bin/python", "-c", "import torchlap"], capture_output=True, text=True
    )
    assert re.search(r"built for torch 2\.\d+, and torch 2\.1\.0 is installed", done.stderr)
