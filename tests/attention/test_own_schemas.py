"""Operators with their own schemas, through the command."""

import re

import pytest

FLASH = "own::flash_attn_func+layout=bshd+align=bottom_right"


@pytest.fixture
def flags(build):
    return ["--device", "cpu", "--load", build / "lib/libown_schemas.so"]


def test_backends_shows_how_each_operator_was_understood(run, flags):
    out = run("torchlap", "backends", *flags).stdout
    blocks = {block.split()[0]: block for block in re.findall(r"^own::.*(?:\n +.*)*", out, re.M)}
    flash = blocks["own::flash_attn_func"]
    assert "softmax_scale (scale), causal (causal flag)" in flash
    assert re.search(r"leaves out: +alibi_slopes$", flash, re.M)
    assert re.search(r"declines: +masks, sinks, the log-sum-exp$", flash, re.M)
    assert "align=top_left unless given" in flash
    assert re.search(r"takes: +dense, varlen, paged$", blocks["own::fwd"], re.M)
    assert "tile (required)" in blocks["own::into"]
    assert re.search(r" no .*'query_scale'", blocks["own::quantized"])


def test_conform_passes_the_right_parts_and_fails_wrong_ones(run, flags):
    wrong = ["own::flash_attn_func+layout=bhsd", "own::flash_attn_func+layout=bshd+align=top_left"]
    case = ["--case", "attention batch=2 heads=2 q=9 kv=9 dim=16 causal=1"]
    backends = ["--backends", ",".join([FLASH, *wrong])]
    out = run("torchlap", "conform", *flags, *backends, *case, status=1).stdout
    assert f"{FLASH}: ok: 1 passed" in out
    for backend in wrong:
        assert f"{backend}: FAILED" in out


def test_a_sweep_ranks_only_the_right_parts(measure, flags, tmp_path):
    (tmp_path / "cases.txt").write_text("attention batch=2 heads=4 q=16 kv=16 dim=8 causal=1\n")
    expected = {
        "native": "ok",
        FLASH: "ok",
        "own::varlen_fwd+align=bottom_right": "ok",
        "own::flash_attn_func": "wrong",
        "own::flash_attn_func+layout=bshd+align=top_left": "failed",
        "own::plain": "skipped",
        "own::efficient+layout=bshd+align=top_left": "unused",
    }
    job = ["kernels", "--input-file", "cases.txt", "--rounds", 1, "--threads", 1]
    results = measure("torchlap", *job, *flags, "--backends", ",".join(expected), status=1)
    cells = {cell["backend"]: cell for cell in results["cells"]}
    assert {name: cell["status"] for name, cell in cells.items()} == expected
    assert cells[FLASH]["notes"]["layout"] == "bshd"


def test_a_language_model_runs_on_them(measure, flags):
    backends = ["native", FLASH, "own::fwd+layout=bshd+align=bottom_right"]
    job = ["llm", "--max-new-tokens", 2, "--prompt-length", 8, "--rounds", 1, "--threads", 1]
    results = measure("torchlap", *job, *flags, "--backends", ",".join(backends))
    for cell in results["cells"]:
        padded = cell["backend"] == FLASH and "no argument for a mask" in str(cell.get("reason"))
        assert cell["status"] == ("skipped" if padded else "ok"), cell
    assert {cell["backend"] for cell in results["cells"] if cell["status"] == "ok"} == set(backends)
