"""Keeps the manual true: its C++ is taken from compiled files, and its marked commands run."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def blocks_of(page, language):
    return re.findall(rf"^```{language}\b *(.*?)\n(.*?)^```", page.read_text(), re.M | re.S)


def blocks(language):
    for page in PAGES:
        for number, (tag, text) in enumerate(blocks_of(page, language)):
            yield pytest.param(tag, text, id=f"{page.stem}-{number}")


def commands_of(page):
    """The text and exit status of each block opened with `sh run` or `sh run status=N`."""
    return [
        (text, int(tag.partition("status=")[2] or 0))
        for tag, text in blocks_of(page, "sh")
        if tag.startswith("run")
    ]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize(("source", "text"), list(blocks("cpp")))
def test_cpp_is_taken_from_a_compiled_file(source, text):
    assert source, "open the block with the path of its file"
    assert squeezed(text) in squeezed((ROOT / source).read_text())


@pytest.mark.reference
@pytest.mark.parametrize("page", list(filter(commands_of, PAGES)), ids=lambda page: page.stem)
def test_commands_run(build, tmp_path, page):
    """A page's blocks run in order in one folder, as a reader would run them."""
    (tmp_path / "my_bench").symlink_to(build / "bin/example_tutorial")
    for library in (build / "lib").glob("libexample_*.so"):
        (tmp_path / library.name).symlink_to(library)
    env = {**os.environ, "PATH": f"{build / 'bin'}:{os.environ['PATH']}"}
    for text, status in commands_of(page):
        done = subprocess.run(
            ["bash", "-euc", text], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == status, text + done.stdout[-2000:] + done.stderr[-2000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_every_subcommand_has_an_example_in_its_help(run):
    names = re.findall(r"^  (\w+) ", run("torchlap", "--help").stdout, re.M)
    assert len(names) > 10
    for name in names:
        assert re.search(rf"Example:\n +torchlap {name}\b", run("torchlap", name, "--help").stdout)
