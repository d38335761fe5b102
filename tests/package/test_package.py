"""Builds and runs an example outside the tree, in each way that a user can get torchlap."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import call

ROOT = Path(__file__).resolve().parents[2]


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
    assert not any(name in linked for name in ("benchmark", "torchlap_models"))
    assert "flash_varlen" in call(prefix / "bin/torchlap", "backends")


def test_the_libraries_have_a_version_and_export_no_other_library(build, run):
    version = re.fullmatch(
        r"torchlap ((\d+\.\d+)\.\d+) \(libtorch 2.*\)\n", run("torchlap", "--version").stdout
    )
    assert version
    for name in ("torchlap", "torchlap_models", "torchlap_gbench"):
        library = build / f"lib/lib{name}.so.{version[1]}"
        assert f"[lib{name}.so.{version[2]}]" in call("readelf", "--dynamic", library)
        symbols = call("nm", "--dynamic", "--defined-only", library)
        assert "torchlap" in symbols
        assert not re.findall(r" _Z[A-Z]*N?K?(?:3CLI|4pugi|8nlohmann)\S*", symbols)


@pytest.mark.reference
def test_find_package_says_why_a_component_is_missing(build, tmp_path):
    prefix = tmp_path / "prefix"
    call("cmake", "--install", build, "--prefix", prefix)
    next(prefix.rglob("torchlap-models.cmake")).unlink()
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(user CXX)\n"
        "find_package(torchlap 0.1 REQUIRED COMPONENTS models gbench catch2 tea)\n"
    )
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_DISABLE_FIND_PACKAGE_benchmark=ON"]
    done = subprocess.run(
        ["cmake", "-S", tmp_path, "-B", tmp_path / "build", "-GNinja", *settings],
        capture_output=True,
        text=True,
    )
    message = " ".join(done.stderr.split())
    assert done.returncode != 0
    assert "models is missing: this torchlap was built with TORCHLAP_MODELS=OFF" in message
    assert "gbench is missing: it needs the package benchmark 1.8" in message
    assert "no component tea" in message
    assert "catch2 is missing" not in message


@pytest.mark.reference
def test_a_preset_configures(tmp_path):
    call("cmake", "--preset", "library", "-B", tmp_path, "-GNinja", cwd=ROOT)
    assert "TORCHLAP_MODELS:BOOL=OFF" in (tmp_path / "CMakeCache.txt").read_text()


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
