"""Builds and runs an example outside the tree, in each way that a user can get torchlap."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def call(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def build_example(folder, example, *settings):
    project = shutil.copytree(ROOT / "tests/package/consumer", folder / "project")
    shutil.copy(ROOT / f"examples/{example}.cpp", project)
    call(
        "cmake",
        "-S",
        project,
        "-B",
        project / "build",
        "-GNinja",
        f"-DEXAMPLE={example}",
        *settings,
    )
    call("cmake", "--build", project / "build")
    return project / "build/example"


def test_find_package_from_an_install(build, tmp_path):
    prefix = tmp_path / "prefix"
    call("cmake", "--install", build, "--prefix", prefix)
    example = build_example(tmp_path, "embed", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert "baseline" in call(example)
    linked = call("ldd", example)
    assert str(prefix) in linked
    assert not any(name in linked for name in ("benchmark", "utf8proc", "torchlap_models"))
    assert "flash_varlen" in call(prefix / "bin/torchlap", "backends")


@pytest.mark.reference
def test_find_package_from_a_cpack_archive(build, tmp_path):
    call("cpack", "-B", tmp_path / "packed", cwd=build)
    (archive,) = (tmp_path / "packed").glob("*.tar.gz")
    shutil.unpack_archive(archive, tmp_path / "unpacked", filter="data")
    shutil.rmtree(tmp_path / "packed")
    (prefix,) = (tmp_path / "unpacked").iterdir()
    example = build_example(tmp_path, "google_benchmark", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert "attention/long/math" in call(example, "--benchmark_min_time=2x")


@pytest.mark.reference
def test_fetch_content_from_a_git_url_without_cairo(tmp_path):
    origin = tmp_path / "origin"
    shutil.copytree(ROOT, origin, ignore=shutil.ignore_patterns(".*", "build", "torchlap-results"))
    call("git", "init", "-q", "-b", "main", origin)
    call("git", "add", ".", cwd=origin)
    call(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-qm",
        "Test",
        cwd=origin,
    )
    example = build_example(
        tmp_path, "custom_pipeline", f"-DTORCHLAP_GIT_URL=file://{origin}", "-DTORCHLAP_CHARTS=OFF"
    )
    assert "in_place" in call(example, "--rounds", 2, "--out", tmp_path / "out")
    assert (tmp_path / "out/report.html").exists()
