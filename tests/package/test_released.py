"""Programs for the last release keep working. tests/data/release-* are never edited."""

import json
import re
import sys
from pathlib import Path

import pytest
from support.commands import call
from support.manual import blocks_of, commands_of, run_commands

RELEASE = Path(__file__).resolve().parents[1] / "data/release-0.2"
PAGES = sorted((RELEASE / "manual").iterdir())


@pytest.fixture(scope="module")
def made(build, tmp_path_factory):
    """The release's examples, built against an install in the folder's prefix/."""
    folder = tmp_path_factory.mktemp("released")
    call("cmake", "--install", build, "--prefix", folder / "prefix")
    settings = [f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}", f"-DEXAMPLES={RELEASE / 'examples'}"]
    call("cmake", "-S", Path(__file__).parent / "released", "-B", folder, "-GNinja", *settings)
    call("cmake", "--build", folder, "--parallel", 2)
    return folder


def test_its_examples_compile_and_run_against_an_install(made):
    assert "100% tests passed" in call(
        "ctest", "--test-dir", made, "--output-on-failure", "--no-tests=error"
    )


@pytest.mark.reference
@pytest.mark.parametrize("page", list(filter(commands_of, PAGES)), ids=lambda page: page.stem)
def test_its_manuals_commands_run(made, tmp_path, page):
    run_commands(
        page, tmp_path, made / "prefix/bin", made / "tutorial", made.glob("libexample_*.so")
    )


@pytest.mark.reference
def test_its_python_programs_run(tmp_path):
    program = "".join(text for _, text in blocks_of(RELEASE / "manual/python.md", "python"))
    assert "my_attention" in call(sys.executable, "-c", program, cwd=tmp_path)
    for name in ("generate.py", "flux.py", "qwen_image.py"):
        script = RELEASE / "examples/python" / name
        call(sys.executable, "-B", script, "--rounds=1", "--isolate=none", cwd=tmp_path)


def test_its_flags_are_still_taken(run):
    for subcommand, flags in json.loads((RELEASE / "flags.json").read_text()).items():
        # The parser writes this list itself, one flag and its aliases at the start of a line.
        listed = re.findall(
            r"^ +((?:-[\w-]+,? *)+)", run("torchlap", subcommand, "--help").stdout, re.M
        )
        assert flags
        assert set(flags) <= set(re.findall(r"--[\w-]+", " ".join(listed))), subcommand
