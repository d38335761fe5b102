"""What was written against a release keeps working. tests/data/release-* are never edited."""

import json
import re
from pathlib import Path

import pytest
from support.commands import call

ROOT = Path(__file__).resolve().parents[2]
RELEASES = sorted((ROOT / "tests/data").glob("release-*"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@each_release
def test_its_examples_compile_and_run_against_an_install(build, tmp_path, release):
    prefix, made = tmp_path / "prefix", tmp_path / "made"
    call("cmake", "--install", build, "--prefix", prefix)
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DEXAMPLES={release / 'examples'}"]
    call("cmake", "-S", Path(__file__).parent / "released", "-B", made, "-GNinja", *settings)
    call("cmake", "--build", made, "--parallel", 2)
    assert "100% tests passed" in call(
        "ctest", "--test-dir", made, "--output-on-failure", "--no-tests=error"
    )


@each_release
def test_its_flags_are_still_taken(run, release):
    for subcommand, flags in json.loads((release / "flags.json").read_text()).items():
        # The parser writes this list itself, one flag and its aliases at the start of a line.
        listed = re.findall(
            r"^ +((?:-[\w-]+,? *)+)", run("torchlap", subcommand, "--help").stdout, re.M
        )
        assert flags
        assert set(flags) <= set(re.findall(r"--[\w-]+", " ".join(listed))), subcommand
