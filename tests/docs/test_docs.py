"""Keeps the manual true: its C++ is taken from compiled files, and its marked commands run."""

import re
from pathlib import Path

import pytest
from support.manual import blocks_of, commands_of, run_commands

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def blocks(language):
    for page in PAGES:
        for number, (tag, text) in enumerate(blocks_of(page, language)):
            yield pytest.param(tag, text, id=f"{page.stem}-{number}")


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
    libraries = (build / "lib").glob("libexample_*.so")
    run_commands(page, tmp_path, build / "bin", build / "bin/example_tutorial", libraries)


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
