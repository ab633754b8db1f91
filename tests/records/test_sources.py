import gzip
import io
import json
import tarfile

import pytest

from pipefit.errors import UserError
from pipefit.records import input_files
from pipefit.records.findings import Places
from pipefit.records.sources import find_source
from tests.data_cases import GOOD, LABEL_MAP, tfrecord, write_records

RECORDS = tfrecord(GOOD[:3])


def relative(folder, locations):
    return [location.removeprefix(f"{folder}/") for location in locations]


def tar_of_records():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        member = tarfile.TarInfo("a.tfrecord")
        member.size = len(RECORDS)
        archive.addfile(member, io.BytesIO(RECORDS))
    return buffer.getvalue()


def test_side_files_and_foreign_folders_are_passed_over(tmp_path):
    side_files = {
        "a.tfrecord.idx": b"0 3301\n",
        "a.tfrecord.md5": b"d41d8cd9\n",
        "Thumbs.db": b"\xd0\xcf\x11\xe0" * 100,
        "labels.csv.gz": gzip.compress(b"name,xmin\n" * 50),
        "x marks.txt": b"x marks the spot",
        "weights.npy": b"\x93NUMPY" + bytes(500),
        "backup.tar": tar_of_records(),
        "model.ckpt.data-00000-of-00001": bytes(range(256)),
        "logs/events.out.tfevents.1.host": RECORDS,
        "__MACOSX/a.tfrecord": b"junk",
        ".venv/lib/a.tfrecord": RECORDS,
        "env/pyvenv.cfg": b"",
        "env/lib/a.tfrecord": RECORDS,
        "output/.pipefit-lock": b"",
        "output/artifacts/Transform/1/Split-train/a.gz": RECORDS,
        "pod/ImportExampleGen/examples/Split-train/a.gz": RECORDS,
    }
    write_records(tmp_path, {"a.tfrecord": RECORDS, "label_map.pbtxt": LABEL_MAP, **side_files})
    (tmp_path / "loop").symlink_to(tmp_path)
    assert relative(tmp_path, input_files(str(tmp_path))) == ["a.tfrecord", "label_map.pbtxt"]
    assert not find_source(str(tmp_path)).findings.groups


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.tfrecord", b"\xff" + RECORDS[1:], "corrupt"),
        ("b.record", RECORDS[:7], "truncated"),
        ("no extension", bytes(600) + RECORDS[600:], "corrupt"),
        ("part-2", bytes(len(RECORDS)), "corrupt"),
        ("b.gz", gzip.compress(RECORDS)[:10] + b"\xff" * 99, "gzip stream is corrupt"),
        ("b.tfrecords", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("b.record", b"\n<!DOCTYPE html><html>", "web page"),
    ],
)
def test_a_file_that_is_damaged_at_its_start_is_not_a_side_file(tmp_path, name, content, cause):
    write_records(tmp_path, {"part-1": RECORDS, name: content})
    (error,) = find_source(str(tmp_path)).findings.errors(Places())
    assert f"{tmp_path}/{name}: " in error and cause in error


def test_a_broken_link_is_left_for_the_import_to_report(tmp_path):
    write_records(tmp_path, {"a.record": RECORDS})
    (tmp_path / "b.record").symlink_to("absent")
    assert relative(tmp_path, input_files(str(tmp_path))) == ["a.record"]
    assert "b.record: it cannot be read" in find_source(str(tmp_path)).findings.errors(Places())[0]


def test_backups_and_missing_shards_draw_a_warning(tmp_path):
    write_records(tmp_path, {"a-00000-of-00002": RECORDS, "a.record.bak": RECORDS})
    source = find_source(str(tmp_path))
    assert [file.relative for file in source.files] == ["a-00000-of-00002"]
    backup, missing = source.findings.warnings(Places())
    assert "a.record.bak" in backup and "a-*-of-00002: 1 of 2 are here" in missing


@pytest.mark.parametrize("name", ["b.tfrecord.bz2", "b.record.tar.gz", "b.tfrecord.gz.gz", "tfrecords.zip"])
def test_packed_records_draw_a_warning(tmp_path, name):
    source = find_source(str(write_records(tmp_path, {"a.record": RECORDS, name: b"BZh91AY&SY" + bytes(50)})))
    (warning,) = source.findings.warnings(Places())
    assert f"{name}. To use one, unpack it" in warning and len(source.files) == 1


@pytest.mark.parametrize(
    ("location", "found"),
    [
        ("a.record", ["a.record", "map.pbtxt"]),
        ("*.record", ["a.record", "b.record", "map.pbtxt"]),
        ("[b].record", ["b.record", "map.pbtxt"]),
        ("**/c.*", ["map.pbtxt", "sub/c.record"]),
        ("s*", ["map.pbtxt", "sub/c.record"]),
        ("sub/", ["sub/c.record"]),
    ],
)
def test_files_and_patterns_below_a_folder_with_brackets(tmp_path, location, found):
    files = dict.fromkeys(["a.record", "b.record", "sub/c.record"], RECORDS) | {"map.pbtxt": LABEL_MAP}
    folder = write_records(tmp_path / "set [v2]", files)
    assert relative(folder, input_files(f"{folder}/{location}")) == found


def test_everything_in_a_folder_without_records_counts(tmp_path):
    write_records(tmp_path, {"a.jpg": b"\xff\xd8", "a.xml": b"<annotation/>", ".git/HEAD": b"ref"})
    assert relative(tmp_path, input_files(str(tmp_path))) == ["a.jpg", "a.xml"]


def config(**patterns):
    return json.dumps({"splits": [{"name": name, "pattern": pattern} for name, pattern in patterns.items()]})


def span(number):
    return json.dumps({"staticRange": {"startSpanNumber": number, "endSpanNumber": number}})


@pytest.fixture
def editions(tmp_path):
    names = ["span-2/a", "span-09/a", "span-10/a", "span-10/.hidden", "s3/v1/a", "s3/v02/a", "s2/v7/a"]
    return write_records(tmp_path, dict.fromkeys([*names, "1970-01-03/a", "1970-02-01/a", "day_12"], RECORDS))


@pytest.mark.parametrize(
    ("pattern", "range_config", "file", "edition"),
    [
        ("span-{SPAN}/*", None, "span-10/a", (10, None)),
        ("span-{SPAN:1}/*", None, "span-2/a", (2, None)),
        ("span-{SPAN:2}/*", span(9), "span-09/a", (9, None)),
        ("span-{SPAN}/*", '{"rolling_range": {"num_spans": 1}}', "span-10/a", (10, None)),
        ("s{SPAN}/v{VERSION}/*", None, "s3/v02/a", (3, 2)),
        ("s{SPAN}/v{VERSION}/*", span(2), "s2/v7/a", (2, 7)),
        ("{YYYY}-{MM}-{DD}/*", None, "1970-02-01/a", (31, None)),
        ("{YYYY}-{MM}-{DD}/*", span(2), "1970-01-03/a", (2, None)),
        ("day*{SPAN}", None, "day_12", (12, None)),
        ("s2/v[0-9]/?", None, "s2/v7/a", (0, None)),
    ],
)
def test_spans_versions_and_dates(editions, pattern, range_config, file, edition):
    source = find_source(str(editions), config(all=pattern), range_config)
    assert (relative(editions, [file.location for file in source.files]), source.edition) == ([file], edition)


@pytest.mark.parametrize(
    ("input_config", "range_config", "message"),
    [
        (config(a="absent/*"), None, "No file matches .*absent/"),
        (config(a="span-{SPAN}/*"), span(5), "for span 5"),
        (config(a="span-{SPAN}/*", b="s{SPAN}/*/a"), None, "a has span 10; b has span 3"),
        (config(a="v{VERSION}/*"), None, "Cannot use the pattern"),
        (config(a="{SPAN}/{SPAN}"), None, "Cannot use the pattern"),
        (config(a="{YYYY}/{MM}"), None, "Cannot use the pattern"),
        (config(a="span-2/*"), span(2), "no pattern"),
        (config(a="span-{SPAN}/*"), '{"static_range": {"end_span_number": 2}}', "one span"),
        (None, span(2), "needs an input_config"),
    ],
)
def test_configurations_that_tfx_refuses(editions, input_config, range_config, message):
    with pytest.raises(UserError, match=message):
        find_source(str(editions), input_config, range_config)
