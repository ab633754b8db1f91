import gzip
import io
import json
import random
import tempfile
from pathlib import Path

import pytest
from PIL import Image

from pipefit.detection import intake
from pipefit.detection.convention import DIFFICULT, ENCODED, HEIGHT, WIDTH, XMAX, XMIN, YMAX, LabelledImage
from pipefit.detection.intake import Request, take_in
from pipefit.detection.scan import scan
from pipefit.errors import UserError
from pipefit.records import Example, pieces, read_records, shards
from pipefit.records.example import values
from tests.data_cases import (
    DATA,
    FAULTY,
    GOOD,
    LABEL,
    LABEL_MAP,
    OBJECTS,
    ONE,
    TEXT,
    cases,
    changed,
    encode,
    example,
    make_record,
    tfrecord,
    without,
    write_records,
)
from tests.detection.convert.helpers import BOX, cats, voc, write


class Import:
    """Takes in `files` as ImportExampleGen does, less Beam."""

    def __init__(self, folder, files, **configs):
        folder = Path(tempfile.mkdtemp(dir=folder))
        self.data, self.out, self.passes = write_records(folder / "in", files), folder / "out", 0
        configs = {key: json.dumps(value) for key, value in configs.items()}
        self.verdict = take_in(Request(str(self.data), examples=str(self.out), **configs), self._run)
        self.errors = "\n".join(self.verdict.errors).replace(f"{self.data}/", "")
        self.warnings = "\n".join(self.verdict.warnings).replace(f"{self.data}/", "")

    def _run(self, tasks, job):
        self.passes += 1
        return [scan(task, job) for task in tasks]

    def payloads(self, split="*"):
        return [payload for shard in sorted(self.out.glob(f"Split-{split}/*")) for payload in read_records(shard)]

    def images(self, split="*"):
        return {image.filename: image for image in map(LabelledImage.parse, self.payloads(split))}

    def labels(self):
        return {
            pair for image in self.images().values() for pair in zip(image.class_names, image.class_ids, strict=True)
        }


@pytest.fixture
def run(tmp_path):
    return lambda files, **configs: Import(tmp_path, files, **configs)


@pytest.mark.parametrize(
    "name", [name for name, case in cases().items() if case.ok and not case.input and name != "image_in_both_splits"]
)
def test_accepted_records_come_out_uniform(run, name):
    case = cases()[name]
    result = run(case.files)
    written = [Example.FromString(payload) for payload in result.payloads()]
    assert sorted(values(record, ENCODED) for record in written) == sorted(record[ENCODED] for record in case.records)
    assert sum(len(values(record, XMIN)) for record in written) == case.boxes
    for record in written:
        kinds = [record.features.feature[key].WhichOneof("kind") for key in OBJECTS]
        assert kinds == ["float_list"] * 4 + ["bytes_list", "int64_list"]
        assert len({len(values(record, key)) for key in OBJECTS}) == 1
        assert Image.open(io.BytesIO(values(record, ENCODED)[0])).size == (
            *values(record, WIDTH),
            *values(record, HEIGHT),
        )
    assert result.passes == 1 + (name == "two_records" and result.passes == 2)


def test_one_run_reports_every_problem_and_leaves_nothing(run):
    cut, swapped = GOOD[1] | {ENCODED: [GOOD[1][ENCODED][0][:-200]]}, ONE | {XMIN: ONE[XMAX], XMAX: ONE[XMIN]}
    raw = bytearray(tfrecord(GOOD[10:20]))
    raw[100] ^= 1
    result = run({"a.record": [GOOD[0], cut, swapped], "b.record": bytes(raw[:-9]), "c.record": GOOD[20:]})
    for place in (
        "a.record, record 2, image img_001.jpg: the image cannot be decoded",
        f"a.record, record 3, image {FAULTY}: box 1 has xmin",
        "b.record, record 1\n",
        "b.record, record 10: the file is truncated",
    ):
        assert place in result.errors
    assert (len(result.verdict.errors), result.payloads()) == (4, [])


def test_a_badly_damaged_file_does_not_hide_another(run):
    broken = [record | {XMAX: [9.0] * len(record[XMAX])} for record in GOOD]
    assert "z.record, record 1" in run({"a.record": broken[1:], "z.record": broken[:1]}).errors


# Splits


@pytest.mark.parametrize(
    ("names", "labels", "counts"),
    [
        (["train.record", "test.record"], {"train": "train", "eval": "test"}, [10, 10]),
        (["test/a", "Training/a", "val/a"], {"train": "training", "eval": "val", "test": "test"}, [10, 10, 10]),
        (["all.record", "holdout.record"], {"train": "train", "eval": "holdout"}, [10, 10]),
        (["train.record", "trainval.record", "val.record"], {"train": "train", "eval": "val"}, [10, 10]),
        (["trainval.record", "test.record"], {"train": "trainval", "eval": "test"}, [10, 10]),
    ],
)
def test_the_users_split_is_kept(run, names, labels, counts):
    result = run({name: GOOD[i * 10 : i * 10 + 10] for i, name in enumerate(names)})
    assert (result.verdict.split_labels, list(result.verdict.split_counts.values())) == (labels, counts)
    held_out = next(i for i, name in enumerate(names) if labels["eval"] in name and "train" not in name)
    assert sorted(result.images("eval")) == [f"img_{i:03d}.jpg" for i in range(held_out * 10, held_out * 10 + 10)]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"test.record": GOOD}, "no train split"),
        ({"valid/a": GOOD[:9], "test/a": GOOD[9:]}, "no train split"),
        ({"train.record": GOOD[:9], "test.record": GOOD[9:], "all.record": GOOD}, "name no split.*\n  all.record"),
        ({"train.record": GOOD[:9], "prueba.record": GOOD[9:]}, "name no split.*\n  prueba.record"),
        ({"train.record": GOOD, "test.record": b""}, "no records.*\n.*: test"),
        ({"train.record": GOOD[:9], "test.record": without(GOOD[9:], *OBJECTS)}, "test has no box"),
        ({DATA: [ONE] * 9}, "Too few different"),
        ({DATA: b""}, "Too few different"),
        ({DATA: GOOD, "rows.tfrecord": [{"age": [3]}]}, "without an image.*\n  rows.tfrecord, record 1: it has age"),
        ({DATA: [{"age": [3]}, *GOOD]}, "without an image"),
    ],
)
def test_layouts_that_are_refused(run, files, cause):
    with pytest.raises(UserError, match=cause):
        raise UserError(run(files).errors)


def test_trainval_is_kept_when_it_can_repeat_no_val(run):
    result = run({"07_trainval.record": GOOD[:10], "12_train.record": GOOD[10:25], "07_test.record": GOOD[25:]})
    assert (result.verdict.split_counts, result.warnings) == ({"train": 25, "eval": 5}, "")


def test_a_lone_file_that_ends_in_test_draws_a_warning(run):
    assert "split again (1): pets_test.record" in run({"pets_test.record": GOOD}).warnings
    assert not run({"test_strips.record": GOOD}).warnings


def test_the_hash_split_follows_the_image_alone(run):
    before = run({"train.record": GOOD})
    relabelled = [record | {XMAX: [1.0] * len(record[XMAX])} for record in GOOD]
    after = run({"a": relabelled[::-1], "b": [make_record(i) for i in range(30, 60)], "c": GOOD})
    for split in ("train", "eval"):
        assert before.images(split) and set(before.images(split)) <= set(after.images(split))
    assert not set(after.images("train")) & set(after.images("eval"))
    assert "more than once in a split (30)" in after.warnings


def test_any_two_labelled_images_fill_both_splits(run):
    backgrounds = without(GOOD[20:], *OBJECTS)
    for first in range(0, 16, 2):
        result = run({DATA: GOOD[first : first + 2] + backgrounds})
        with_boxes = [sum(bool(image.boxes) for image in result.images(split).values()) for split in ("train", "eval")]
        assert with_boxes == [1, 1]


def test_a_shared_image_is_named_in_both_places(run):
    result = run({"train.record": GOOD[:9], "test.record": [GOOD[9], ONE | {"image/filename": [b"copy.jpg"]}]})
    assert (
        f"train.record, record 8, image {FAULTY}: also in test, as test.record, record 2, image copy.jpg"
        in result.warnings
    )


def test_input_config_names_the_splits(run):
    splits = [{"name": "fit", "pattern": "test/*"}, {"name": "score", "pattern": "train/*"}]
    result = run(
        {"test/a": GOOD[:9], "test/map.pbtxt": LABEL_MAP, "train/a": GOOD[9:]}, input_config={"splits": splits}
    )
    assert (result.verdict.split_counts, len(result.payloads("fit"))) == ({"fit": 9, "score": 21}, 9)


def test_a_partition_feature_keeps_groups_together(run):
    splits = [{"name": name, "hashBuckets": 1} for name in ("a", "b", "c")]
    config = {"splitConfig": {"splits": splits, "partitionFeatureName": "user"}}
    result = run({DATA: [{"user": [i % 4], "row": [i]} for i in range(40)]}, output_config=config)
    users = [{values(Example.FromString(payload), "user")[0] for payload in result.payloads(name)} for name in "abc"]
    assert sorted(map(len, users)) == [1, 1, 2] and set.union(*users) == {0, 1, 2, 3}
    assert "record 1: it has no such user" in run({DATA: GOOD}, output_config=config).errors


def test_a_file_sorted_by_class_is_shuffled_inside_small_shards(run, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 20_000)
    result = run({"train.record": [{"row": [i]} for i in range(1000)], "eval.record": [{"row": [0]}]})
    rows = [values(Example.FromString(payload), "row")[0] for payload in result.payloads("train")]
    assert sorted(rows) == list(range(1000)) and len(list(result.out.glob("Split-train/*.gz"))) > 3
    assert 400 < sum(map(int.__lt__, rows, rows[1:])) < 600


# Files that are read in pieces


@pytest.mark.parametrize("seed", range(12))
def test_pieces_lose_and_repeat_nothing(run, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(pieces, "TASK_BYTES", rng.choice([40, 300, 2000]))
    # Half of the time a payload holds records of its own, which a piece could take for the real ones.
    fillers = [bytes(90), rng.randbytes(700), b"", *[tfrecord([{"inner": [1]}] * 9)] * (seed % 2)]
    records = [{"row": [i], "filler": [rng.choice(fillers)]} for i in range(25)]
    result = run({"train": records[:12], "train.gz": gzip.compress(tfrecord(records[12:15])), "eval": records[15:]})
    assert sorted(result.payloads()) == sorted(map(example, records))
    assert result.passes == 1 or seed % 2


def test_records_are_numbered_across_pieces(run, monkeypatch):
    monkeypatch.setattr(pieces, "TASK_BYTES", 5000)
    assert f"{DATA}, record 8, image {FAULTY}" in run(cases()["box_nan"].files).errors
    assert f"{DATA}, record 8: the record's length is corrupt" in run(cases()["corrupt_length"].files).errors
    assert f"{DATA}, record 30: the file is truncated" in run(cases()["truncated_record"].files).errors


# Boxes


def test_an_empty_box_leaves_every_object_list(run):
    extra = {XMAX: [ONE[XMIN][0], ONE[XMAX][1]], DIFFICULT: [0, 1], "image/object/keypoint/x": [0.25, 0.5, 0.75, 1.0]}
    result = run(changed(extra))
    (record,) = (Example.FromString(payload) for payload in result.payloads() if FAULTY.encode() in payload)
    kept = [values(record, key) for key in (TEXT, DIFFICULT, "image/object/keypoint/x")]
    assert kept == [ONE[TEXT][1:], [1], [0.75, 1.0]]
    assert f"Empty boxes were dropped (1): {DATA}, record 8, image {FAULTY}" in result.warnings


def test_a_box_over_the_edge(run):
    assert run(changed({YMAX: [1.02, 1.0]})).images()[FAULTY].boxes[0].ymax == 1
    assert "outside their image" in run(changed({YMAX: [1.33, 1.0]})).errors


def test_a_tiff_is_reencoded(run):
    picture = Image.open(io.BytesIO(ONE[ENCODED][0]))
    result = run(changed({ENCODED: [encode(picture, "TIFF")]}))
    written = Image.open(io.BytesIO(result.images()[FAULTY].encoded))
    assert (written.format, written.tobytes()) == ("PNG", picture.tobytes()) and FAULTY in result.warnings


# Classes

SHAPES = {("circle", 1), ("square", 2)}
SWAPPED_MAP = LABEL_MAP.replace(b"id: 1", b"id: 7")


def relabelled(name, class_id):
    return changed({TEXT: [name] * 2, LABEL: [class_id] * 2})


@pytest.mark.parametrize(
    ("files", "labels", "warning"),
    [
        ({DATA: without(GOOD, LABEL)}, SHAPES, ""),
        ({DATA: without(GOOD, LABEL), "map.pbtxt": SWAPPED_MAP}, {("circle", 7), ("square", 2)}, ""),
        ({DATA: without(GOOD, TEXT)}, {("1", 1), ("2", 2)}, ""),
        ({DATA: without(GOOD, TEXT), "annotations/map.pbtxt": LABEL_MAP, "graph.pbtxt": b"node {}"}, SHAPES, ""),
        ({"a": without(GOOD[:9], TEXT), "b": GOOD[9:]}, SHAPES, ""),
        ({"a": without([make_record(i, only=2) for i in range(40, 49)], LABEL), "b": without(GOOD, LABEL)}, SHAPES, ""),
        ({DATA: [record | {LABEL: list(map(float, record[LABEL]))} for record in GOOD]}, SHAPES, ""),
        (
            {
                DATA: [record | {LABEL: [i - 1 for i in record[LABEL]]} for record in without(GOOD, TEXT)],
                "map.pbtxt": LABEL_MAP.replace(b"1", b"0").replace(b"2", b"1"),
            },
            {("circle", 0), ("square", 1)},
            "",
        ),
        (relabelled(b"Circle ", 1), SHAPES, "'Circle ' became 'circle'"),
        (relabelled(b"Circle", 0), SHAPES | {("Circle", 0)}, "differ only by case"),
        (relabelled(b"sqaure", 0), SHAPES | {("sqaure", 0)}, f"{FAULTY}: 'sqaure' has id 0"),
        ({DATA: GOOD, "map.pbtxt": SWAPPED_MAP}, SHAPES, "id 1 is 'circle' here and absent there"),
        ({DATA: GOOD, "label_map.pbtxt": b"item {"}, SHAPES, "label_map.pbtxt: Cannot read"),
    ],
)
def test_names_and_ids_are_filled_in(run, files, labels, warning):
    result = run(files)
    assert (result.labels(), list(result.verdict.classes)) == (labels, sorted(name for name, _ in labels))
    assert warning in result.warnings and bool(warning) == bool(result.warnings)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (relabelled(b"triangle", 1), f"{FAULTY}: id 1 is 'triangle' here and 'circle' elsewhere"),
        (relabelled(b"circle", 3), f"{FAULTY}: 'circle' has id 3 here and 1 elsewhere"),
        (relabelled(b"", 0), f"{FAULTY}: id 0 is named nowhere"),
        (relabelled("carré".encode("cp1252"), 3), "UTF-8"),
        (relabelled(b"circle", 1.5), "the id 1.5"),
        (changed({TEXT: [], LABEL: []}), "neither a name nor an id"),
        (changed({TEXT: [b"circle"]}), "1 text"),
        ({DATA: without(GOOD, TEXT), "map.pbtxt": SWAPPED_MAP}, "id 1 is named nowhere"),
        ({DATA: without(GOOD, TEXT), "map.pbtxt": b"item { id: 1"}, "map.pbtxt: Cannot read"),
        ({DATA: without(GOOD, TEXT), "a.pbtxt": LABEL_MAP, "b.pbtxt": b"item {id: 1 name: 'x'}"}, "another label map"),
        ({DATA: without(GOOD, TEXT), "map.pbtxt": LABEL_MAP.replace(b"square", b"circle")}, "are both 'circle'"),
    ],
)
def test_labels_that_would_corrupt_training(run, files, cause):
    assert cause in run(files).errors


def test_classification_records_pass_through(run):
    records = [record | {"image/class/label": [1]} for record in without(GOOD, *OBJECTS)]
    result = run({DATA: records})
    assert (sorted(result.payloads()), result.verdict.classes) == (sorted(map(example, records)), None)


# Folders of annotations


def test_an_annotation_folder_is_converted_on_the_way(run, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    files = {"classes.txt": b"cell\n"}
    for i, record in enumerate(GOOD[:6]):
        split = "val" if i < 2 else "train"
        files |= {f"images/{split}/{i}.jpg": record[ENCODED][0], f"labels/{split}/{i}.txt": b"0 0.5 0.5 0.5 0.5\n"}
    result = run(files)
    assert (result.verdict.split_counts, result.labels()) == ({"train": 4, "eval": 2}, {("cell", 1)})
    assert list(scratch.iterdir()) == []
    assert not any(b"scratch" in path.read_bytes() for path in result.out.rglob("*.json"))


def test_an_annotation_folder_reports_progress_and_counts_boxes_as_read(tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "_IMAGES_BETWEEN_REPORTS", 2)
    write(tmp_path, cats("train/a", "val/b") | {"val/b.xml": voc(("cat", BOX), ("cat", (5, 5, 5, 5)))})
    lines = []
    verdict = take_in(Request(str(tmp_path), threads=2), lambda tasks, job: [scan(t, job) for t in tasks], lines.append)
    assert (verdict.boxes, verdict.classes) == (3, {"cat": 2})
    assert lines == ["converting annotations", "reading annotation 2", "converting image 2 of 2"]


def test_no_mixture_of_odd_features_escapes_as_an_exception(run):
    rng = random.Random(0)
    odd = [[], [b""], [b"7"], [b"\xff"], [0], [-1], [2**62], [0.5], [float("inf")], [float("nan")], [1, 2], [0.1, 0.2]]
    outcomes = set()
    for _ in range(150):
        keys = rng.sample([*ONE, DIFFICULT, "image/source_id"], rng.randrange(1, 4))
        result = run({DATA: [*GOOD[:3], ONE | {key: rng.choice(odd) * rng.choice([1, 2]) for key in keys}]})
        outcomes.add(bool(result.errors))
        assert len(result.images()) == (0 if result.errors else 4)
    assert outcomes == {True, False}
