import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from pipefit.cli import main
from tests.data_cases import DATA, GOOD, LABEL, TEXT, cases, without, write_records, write_shapes


def inspect(*arguments):
    result = CliRunner().invoke(main, ["inspect", *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.stdout


def test_there_are_55_cases():
    assert len(cases()) == 55


@pytest.mark.parametrize("name", cases())
def test_case(name, tmp_path):
    case = cases()[name]
    status, text = inspect(case.write(tmp_path / name), "--json")
    report = json.loads(text)
    said = "\n".join(report["warnings" if case.ok else "errors"])
    said = said if name == "empty_folder" else said.replace(str(tmp_path / name), "")
    assert (status, bool(report["errors"])) == (0 if case.ok else 1, not case.ok), text
    assert [word for word in case.mentions if word.lower() not in said.lower()] == [], said
    if case.ok:
        assert (report["records"], report["boxes"]) == (len(case.records), case.boxes)
        assert bool(report["warnings"]) == bool(case.mentions), said
        assert report["splits"] == case.splits if case.splits else min(report["splits"].values()) > 0


def test_text_report(tmp_path):
    assert inspect(write_shapes(tmp_path, train=9, valid=3)) == (
        0,
        "12 records, 24 boxes\n\n"
        "Split     records\ntrain           9\nvalid           3\n\n"
        "Class        boxes\ncircle          15\nsquare           9\n\n"
        "The pipeline can import this data.\n",
    )


def test_other_records_are_listed_by_feature(tmp_path):
    rows = [{"age": [i], "name": [b"n%d" % i]} | ({"score": [0.5]} if i % 2 else {}) for i in range(10)]
    status, text = inspect(write_records(tmp_path, {DATA: rows}), "--json")
    report = json.loads(text)
    assert (status, report["records"], report["classes"]) == (0, 10, [])
    assert report["features"] == {
        "age": {"type": "int64", "records": 10},
        "name": {"type": "bytes", "records": 10},
        "score": {"type": "float", "records": 5},
    }
    assert "not detection data" in inspect(tmp_path)[1]


def test_names_in_the_data_cannot_act_on_the_terminal(tmp_path):
    records = [record | {TEXT: [b"\x1b[2Jcat\n"] * len(record[TEXT])} for record in without(GOOD, LABEL)]
    assert r"\x1b[2Jcat\n" in inspect(write_records(tmp_path, {DATA: records}))[1]


def test_it_loads_no_heavy_library(tmp_path):
    script = (
        "import sys; from pipefit.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "print(sorted({'tensorflow', 'tfx', 'apache_beam'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", script, "inspect", str(write_shapes(tmp_path, train=2, test=1))]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("data.\n[]\n")
