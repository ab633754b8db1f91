"""The output names the span that a run reads, and the newer ones that it skips."""

import json
import subprocess
import sys

import pytest

from tests.data_cases import GOOD, tfrecord, write_records

RUNNER = """
from pipefit.local import LocalRunner
from pipefit.steps.components import ImportExampleGen
from tfx.orchestration.pipeline import Pipeline
from tfx.proto.example_gen_pb2 import Input

step = ImportExampleGen(input_base="data", input_config=Input(splits=[{"name": "all", "pattern": "span-{SPAN}/*"}]))
LocalRunner(summary_file="summary.json").run(Pipeline("spans", "output", components=[step], enable_cache=True))
"""


def test_a_cached_run_names_the_span_that_it_reads_and_the_empty_one_that_it_skips(tmp_path):
    def run_pipeline():
        return subprocess.check_output([sys.executable, "-c", RUNNER], cwd=tmp_path, text=True)

    write_records(tmp_path / "data", {"span-1/a.tfrecord": tfrecord(GOOD)})
    assert "ImportExampleGen reads span 1.\n" in run_pipeline()
    (tmp_path / "data/span-2").mkdir()
    printed, summary = run_pipeline(), json.loads((tmp_path / "summary.json").read_text())
    assert summary["steps"]["ImportExampleGen"]["status"] == "cached"
    assert f"span 2 in {tmp_path}/data/span-2" in summary["warnings"][0]
    assert summary["warnings"][0] in printed


@pytest.mark.parametrize(
    ("pattern", "fixed_span", "directories", "expected_read", "expected_skipped"),
    [
        ("s{SPAN}/*/a", None, ["s0", "s10"], "span 1", ["span 10 in s10"]),
        ("s{SPAN}/*/a", 1, ["s10"], "span 1", []),
        ("s{SPAN}/v{VERSION}/*", 1, ["s1/v1", "s1/v3", "s2"], "span 1, version 2", ["span 1, version 3 in s1/v3"]),
        (
            "s{SPAN}/v{VERSION}/*",
            None,
            ["s2", "s3/v1"],
            "span 1, version 2",
            ["span 2 in s2", "span 3, version 1 in s3/v1"],
        ),
        (
            "days/{YYYY}/{MM}/{DD}/*",
            None,
            ["days/1970/01/04", "days/1970/13/01", "days/1971"],
            "span 2 (1970-01-03)",
            ["span 3 (1970-01-04) in days/1970/01/04"],
        ),
    ],
)
def test_skipped_spans_versions_and_dates(tmp_path, pattern, fixed_span, directories, expected_read, expected_skipped):
    from pipefit.records.spans import describe_span

    write_records(tmp_path, dict.fromkeys(["s1/v2/a", "days/1970/01/03/a"], tfrecord(GOOD[:1])))
    for directory in directories:
        write_records(tmp_path / directory, {".keep": b""})
    input_config = json.dumps({"splits": [{"name": "all", "pattern": pattern}]})
    span_range = {"static_range": {"start_span_number": fixed_span, "end_span_number": fixed_span}}
    read, skipped = describe_span(str(tmp_path), input_config, fixed_span and json.dumps(span_range))
    assert (read, [text.replace(f"{tmp_path}/", "") for text in skipped]) == (expected_read, expected_skipped)
