"""Keeps the manual true: its C++ is taken from compiled files, and its marked commands run."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    for page in PAGES:
        found = re.findall(rf"^```{language}\b *(.*?)\n(.*?)^```", page.read_text(), re.M | re.S)
        for number, (tag, text) in enumerate(found):
            yield pytest.param(tag, text, id=f"{page.stem}-{number}")


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize(("source", "text"), list(blocks("cpp")))
def test_cpp_is_taken_from_a_compiled_file(source, text):
    assert source, "open the block with the path of its file"
    assert squeezed(text) in squeezed((ROOT / source).read_text())


@pytest.mark.reference
@pytest.mark.parametrize(("tag", "text"), [b for b in blocks("sh") if b.values[0] == "run"])
def test_commands_run(build, tmp_path, tag, text):
    env = {**os.environ, "PATH": f"{build / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-euc", text], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


def test_every_subcommand_has_an_example_in_its_help(run):
    names = re.findall(r"^  (\w+) ", run("torchlap", "--help").stdout, re.M)
    assert len(names) > 10
    for name in names:
        assert re.search(rf"Example:\n +torchlap {name}\b", run("torchlap", name, "--help").stdout)
