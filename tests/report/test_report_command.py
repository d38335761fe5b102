"""report, merge, check and compare on stored files, read back with other people's parsers."""

import csv
import json
import struct
import xml.etree.ElementTree as ET
from html.parser import HTMLParser

import pytest

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = [
    "<script>alert(1)</script>",
    '=HYPERLINK("x", "y");+1',
    "a|b *c* [d](e) `f` &amp; ]]>",
    "\x1b[2J\x00\nnext\u202e\uffff\ufdd0",
    "../../up",
]


def cell(workload, backend, seconds, **more):
    return {
        "workload": workload,
        "backend": backend,
        "status": "ok",
        "samples_s": [seconds] * 12,
        "rounds": list(range(12)),
        **more,
    }


@pytest.fixture
def store(tmp_path):
    def write(name, cells, study="demo", **environment):
        results = {
            "format": 1,
            "study": study,
            "complete": True,
            "environment": {"device_name": "Test CPU", **environment},
            "cells": cells,
            "unknown": "kept",
        }
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(results))
        return path

    return write


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def test_report_analyses_again_and_makes_every_file(run, store, tmp_path):
    file = store("in.json", [cell("w", "a", 0.002), cell("w", "b", 0.001)])
    shown = run("torchlap", "report", file, "--out", "out").stdout
    answer = "Use b: 2.00x (2.00 to 2.00) the speed of a."
    assert "2.000x" in shown
    assert answer in shown
    out = tmp_path / "out"
    assert json.loads((out / "results.json").read_text())["comparisons"][0]["verdict"] == "faster"
    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [float(row["median_time"]) for row in rows] == [0.002, 0.001]
    assert float(rows[1]["speedup"]) == pytest.approx(2)
    assert [row["pairing"] for row in rows] == ["", "runs"]
    assert "| faster " in (out / "results.md").read_text()

    page = Page(out / "report.html")
    headings = [t for t in page.texts if t in ("Verdicts", "Charts", "Samples", "Environment")]
    assert headings == ["Verdicts", "Charts", "Samples", "Environment"]
    assert page.texts.index(answer) < page.texts.index("demo: speedup")
    assert (out / "speedups.svg").exists()
    assert not page.attributes & {"src", "href"}
    svg = ET.parse(out / "times.svg").getroot()
    assert {"a", "b", "1.000 ms"} <= {text.text for text in svg.iter(SVG + "text")}
    if not any("without Cairo" in text for text in page.texts):
        size = struct.unpack(">II", (out / "times.png").read_bytes()[16:24])
        assert size == (2 * int(svg.get("width")), 2 * int(svg.get("height")))


def test_report_leaves_the_file_that_it_reads(run, store):
    file = store("out/results.json", [cell("w", "a", 1)])
    before = file.read_bytes()
    for _ in range(2):
        run("torchlap", "report", file, "--out", "out", "--benchmark-dir", "out")
    assert file.read_bytes() == before
    assert len(json.loads(file.with_name("inference_metrics.json").read_text())["runs"]) == 1


@pytest.mark.parametrize("study", ["kernels", AWKWARD[0]])
def test_names_stay_text_in_every_format(run, store, tmp_path, study):
    cells = [
        cell(w, b, 1, notes={w: b}, warnings=[w], stages=[{"name": b, "seconds": 0.5}])
        for w in AWKWARD
        for b in AWKWARD
    ]
    file = store("in.json", cells, study, model=AWKWARD[0], device_name=AWKWARD[2])
    shown = run("torchlap", "report", file, "--out", "out", "--benchmark-dir", "out").stdout
    run("torchlap", "check", file, "--golden", "g.json", "--update", "--out", "out")
    cells[0].update(status="failed", reason=" ".join(AWKWARD))
    file = store("in.json", cells, study, device_name=AWKWARD[2])
    shown += run("torchlap", "check", file, "--golden", "g.json", "--out", "out", status=1).stdout
    assert not set(shown) & set("\x1b\x00\u202e")

    out = tmp_path / "out"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g.json", "in.json", "out"]
    page = Page(out / "report.html")
    assert "script" not in page.tags
    assert set(AWKWARD[:3]) <= set(page.texts)
    for path in [*out.glob("*.svg"), out / "junit.xml"]:
        assert not any("script" in element.tag for element in ET.parse(path).iter())
    for name in ("results.csv", "inference_metrics.csv"):
        rows = list(csv.reader((out / name).read_text().splitlines()))
        assert [len(row) for row in rows] == [len(rows[0])] * 26
        assert not any(field.startswith(("=", "+", "-", "@")) for row in rows for field in row)
        assert "'" + AWKWARD[1] in rows[2]
    for name in ("results.md", "job_summary.md"):
        text = (out / name).read_text()
        assert "<script" not in text.replace("\\<", "")
        assert r"a\|b \*c\* \[d\](e) \`f\` \&amp;" in text


def test_merge_joins_shards_and_refuses_one_twice(run, store, tmp_path):
    shards = [store(f"{w}.json", [cell(w, "a", 2), cell(w, "b", 1)]) for w in ("v", "w")]
    run("torchlap", "merge", *shards, "--out", "out")
    merged = json.loads((tmp_path / "out/results.json").read_text())
    assert [c["workload"] for c in merged["comparisons"]] == ["v", "w"]
    assert (tmp_path / "out/report.html").exists()
    assert "'v'" in run("torchlap", "merge", shards[0], shards[0], "--out", "x", status=2).stderr


def test_check_reports_every_failure_to_ci(run, store, tmp_path):
    def results(seconds, count, size):
        metrics = {"dispatch_count": {"value": count}, "code_bytes": {"value": size}}
        return store("out/results.json", [cell("unet", "aot", seconds, metrics=metrics)])

    step = tmp_path / "step.md"
    step.write_text("earlier")
    check = ["torchlap", "check", "--golden", "golden.json"]
    assert "golden.json" in run(*check, results(1, 10, 100), status=2).stderr
    run(*check, results(1, 10, 100), "--update")
    run(*check, results(1.2, 10, 100), "--tolerance", 1.3)
    run(*check, results(1.2, 11, 101), status=1, env={"GITHUB_STEP_SUMMARY": str(step)})

    summary = (tmp_path / "out/job_summary.md").read_text()
    assert summary.count("| FAIL ") == 3
    assert all(f"### {title}" in summary for title in ("Time", "Dispatch count", "Size"))
    assert step.read_text() == "earlier\n" + summary
    suite = ET.parse(tmp_path / "out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "3")
    assert [case.get("name") for case in suite if case.find("failure") is not None] == [
        f"unet/aot/{metric}" for metric in ("median_time", "dispatch_count", "code_bytes")
    ]


def test_compare_says_that_stored_runs_are_unpaired(run, store):
    old = store("old.json", [cell("w", "a", 1), cell("v", "a", 1)], libtorch="2.10")
    new = store("new.json", [cell("w", "a", 1.25), cell("v", "a", 1)], libtorch="2.14")
    shown = run("torchlap", "compare", old, new).stdout
    assert all(part in shown for part in ("unpaired", "80.0%", "old '2.10', new '2.14'"))
    assert "w/a" in run("torchlap", "compare", old, new, "--threshold", 20, status=1).stderr
    run("torchlap", "compare", old, new, "--threshold", 30)
    fewer = store("fewer.json", [cell("w", "a", 1)])
    assert "v/a" in run("torchlap", "compare", old, fewer, "--threshold", 5, status=1).stderr


def test_compare_run_fails_an_unresolved_cell_unless_allowed(run, build, tmp_path):
    (tmp_path / "cases").write_text("attention batch=1 heads=1 q=8 kv=8 dim=32\n")
    program = build / "bin/torchlap"
    # One launch gives no interval, whatever the times are.
    compare = ["torchlap", "compare", "--run", program, program, "--max-launches", 1]
    study = ["--", "kernels", "--input-file", "cases", "--backends", "math", "--rounds", 1]
    assert "unresolved" in run(*compare, *study, status=1).stderr
    shown = run(*compare, "--allow-unresolved", "--one-at-a-time", "--out", "out", *study).stdout
    assert "ruled out in 0 of 1" in shown
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert [c["backend"] for c in results["cells"]] == ["old", "new"]
    assert not results["paired"]
