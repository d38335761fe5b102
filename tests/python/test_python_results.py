import ast
import html
import json
from pathlib import Path

import pytest
from support.studies import attend, measure, study_of

import torchlap

pytestmark = pytest.mark.reference


@pytest.fixture(scope="module")
def results():
    return study_of(attend, "native", "math", "cudnn").workload("<b>").run()


def test_reports_are_those_of_the_command(results, run, tmp_path):
    results.write(tmp_path / "ours")
    assert (tmp_path / "ours/results.json").read_text() == results.to_json()
    assert torchlap.read_results(tmp_path / "ours/results.json").cells == results.cells
    printed = run("torchlap", "report", "ours/results.json", "--out", "theirs").stdout
    assert str(results) in printed
    page = (tmp_path / "theirs/report.html").read_text()
    assert html.escape(page) in results._repr_html_()


def test_rows_agree_with_the_csv(results, tmp_path):
    import pandas

    results.report(torchlap.csv_reporter(tmp_path / "results.csv"))
    rows = pandas.DataFrame(results.rows())
    stored = pandas.read_csv(tmp_path / "results.csv")
    assert set(rows) <= set(stored)
    columns = ["workload", "backend", "status", "speedup", "median_time"]
    pandas.testing.assert_frame_equal(rows[columns], stored[columns])


def test_the_golden_gate(results, tmp_path):
    file = tmp_path / "golden.json"
    results.update_golden(file)
    assert results.check_golden(file)
    more_work = study_of(lambda _: attend().sin(), "native", "math").workload("<b>").run()
    report = more_work.check_golden(file, tolerance=1e6)
    assert not report
    assert "dispatch" in report.failures[0]
    report.write(tmp_path)
    assert "<failure" in (tmp_path / "junit.xml").read_text()
    results.update_golden(file, no_time=True)
    assert '"time_ms": null' in file.read_text()


def test_a_reporter_that_raises_fails_the_study():
    results = study_of(attend).reporter(lambda _: 1 / 0).run()
    assert results.exit_status() == 1
    assert "ZeroDivisionError" in json.loads(results.to_json())["errors"][0]


def test_the_console_prints_by_default(capfd):
    measure(attend, "native", "math", console=True)
    assert "baseline" in capfd.readouterr().out


def test_the_stub_describes_the_compiled_module():
    def declared(body):
        names = {getattr(node, "name", "") for node in body}
        names |= {node.target.id for node in body if isinstance(node, ast.AnnAssign)}
        return public(names)

    def public(names):
        return {name for name in names if name and not name.startswith("_")}

    stub = ast.parse(Path(torchlap.__file__).with_name("_native.pyi").read_text())
    assert declared(stub.body) == public(dir(torchlap._native))
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert declared(node.body) == public(dir(getattr(torchlap._native, node.name)))


def test_write_refuses_a_folder_with_a_user_s_own_report(results, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(torchlap.InputError, match=r"results\.csv would be replaced"):
        results.write(tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"results.csv": "mine"}


def test_a_secret_reaches_the_pipeline_and_not_the_results():
    seen = set()
    backend = "api_key=s3cret-value"
    results = measure(lambda workload: seen.add(workload.params.get("api_key", "")), backend)
    assert seen == {"s3cret-value"}
    assert results.cell("default", backend).status == "ok"
    assert "s3cret" not in results.to_json() + repr(results)
