"""No held-out image, nor a copy or near-copy of it, is trained on, and distinct images are all kept."""

import hashlib
import json
import random
from collections import Counter

import pytest
from click.testing import CliRunner
from PIL import Image, ImageDraw

from pipefit.cli import main
from pipefit.detection.convention import BOX_KEYS, ENCODED, FILENAME, HEIGHT, WIDTH, LabelledImage
from pipefit.records import pieces, shards
from tests.data_cases import DATA, LABEL, OBJECTS, TEXT, without, write_records
from tests.detection.convert.helpers import Result, refusal, voc
from tests.detection.photos import (
    COPY_FUNCTIONS,
    SIZE,
    add_metadata,
    add_png_text,
    augment_photo,
    build_record,
    draw_photo,
    draw_texture,
    name_as_roboflow,
    transform_photo,
)
from tests.detection.test_intake import Import

PHOTOS = [draw_photo(seed) for seed in range(40)]


def list_names(records):
    return sorted(record[FILENAME][0].decode() for record in records)


def inspect_data(directory):
    return json.loads(CliRunner().invoke(main, ["inspect", str(directory), "--json"]).stdout)


def build_voc_files(directory, records):
    files = {}
    for record in records:
        stem, size = record[FILENAME][0].decode().removesuffix(".jpg"), (*record[WIDTH], *record[HEIGHT])
        box = [round(record[key][0] * side) for key, side in zip(BOX_KEYS, size * 2, strict=True)]
        files[f"{directory}/{stem}.jpg"] = record[ENCODED][0]
        files[f"{directory}/{stem}.xml"] = voc(("disc", box), size=size).encode()
    return files


@pytest.mark.parametrize("kind", COPY_FUNCTIONS)
def test_a_copy_of_a_held_out_image_is_excluded_from_train(tmp_path, kind):
    copies = [COPY_FUNCTIONS[kind](record) for record in PHOTOS[:6]]
    files = {"train.record": PHOTOS[6:12] + copies, "val.record": PHOTOS[:3], "test.record": PHOTOS[3:6]}
    result = Import(tmp_path, files)
    assert sorted(result.images("train")) == list_names(PHOTOS[6:12])
    assert (sorted(result.images("eval")), sorted(result.images("test"))) == (
        list_names(PHOTOS[:3]),
        list_names(PHOTOS[3:6]),
    )
    assert (result.verdict.split_counts, result.verdict.classes) == ({"train": 6, "eval": 3, "test": 3}, {"disc": 12})
    assert "held-out images (6): train.record, record 7, image 0.jpg: also in val, as val.record" in result.warnings


def test_only_the_tasks_with_copies_are_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "TASK_BYTES", 40_000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 9000)
    task_counts, run_tasks = [], Import._run
    monkeypatch.setattr(
        Import, "_run", lambda self, tasks, job: task_counts.append(len(tasks)) or run_tasks(self, tasks, job)
    )
    result = Import(tmp_path, {"train.record": PHOTOS, "val.record": PHOTOS[:5]})
    assert sorted(LabelledImage.parse(payload).filename for payload in result.payloads("train")) == list_names(
        PHOTOS[5:]
    )
    assert len(result.payloads("eval")) == 5 and task_counts[0] > 3 and task_counts[1:] == [1]


@pytest.mark.parametrize(
    "files",
    [
        {"trainval.record": PHOTOS[:20], "val.record": PHOTOS[12:20]},
        {"train_val.record": PHOTOS[:20], "val.record": PHOTOS[12:20]},
        {"train.record": PHOTOS[:12], "val.record": PHOTOS[12:20], "train_val.record": PHOTOS[:20]},
        {"train/a": PHOTOS[:12], "valid/a": PHOTOS[12:20], "Train+Valid/a": PHOTOS[:20]},
        {"toy_train_train.record": PHOTOS[:12], "toy_train_val.record": PHOTOS[12:20]},
    ],
    ids=" ".join,
)
def test_a_union_of_train_and_val_is_not_scored_and_does_not_leak(tmp_path, files):
    result = Import(tmp_path, files)
    assert result.verdict.split_counts == {"train": 12, "eval": 8}
    assert (sorted(result.images("train")), sorted(result.images("eval"))) == (
        list_names(PHOTOS[:12]),
        list_names(PHOTOS[12:20]),
    )
    assert list(inspect_data(result.data)["splits"].values()) == [12, 8]


@pytest.mark.parametrize("as_annotations", [False, True])
@pytest.mark.parametrize("name_format", ["field-{}", "{:04d}"])
def test_augmented_copies_in_an_export_share_one_hashed_split(tmp_path, name_format, as_annotations):
    records = [
        name_as_roboflow(augment_photo(record, variant), name_format.format(index))
        for index, record in enumerate(PHOTOS[:20])
        for variant in range(3)
    ]
    result = Import(tmp_path, build_voc_files("train", records) if as_annotations else {"train/a.tfrecord": records})
    train, held_out = (Counter(name.split(".")[0] for name in result.images(split)) for split in ("train", "eval"))
    assert held_out and not train.keys() & held_out.keys()
    assert list((train + held_out).values()) == [3] * 20


@pytest.mark.parametrize("name_format", ["field-{}", "{:04d}"])
def test_augmented_copies_are_excluded_across_the_users_splits(tmp_path, name_format):
    named = [name_as_roboflow(record, name_format.format(index)) for index, record in enumerate(PHOTOS)]
    copies = [name_as_roboflow(augment_photo(PHOTOS[index], 0), name_format.format(index)) for index in range(20)]
    result = Import(tmp_path, {"train/a": named[20:] + copies, "valid/a": named[:20]})
    assert sorted(result.images("train")) == list_names(named[20:])


@pytest.mark.parametrize("name_format", ["image", "{:04d}", "IMG_{:04d}", "images-{}-", "cam{}", "color"])
def test_distinct_photos_that_share_a_generic_name_are_kept(tmp_path, name_format):
    records = [name_as_roboflow(record, name_format.format(index % 20)) for index, record in enumerate(PHOTOS)]
    result = Import(tmp_path, {"train/a": records[:20], "valid/a": records[20:]})
    assert (result.verdict.split_counts, result.errors + result.warnings) == ({"train": 20, "eval": 20}, "")
    counts = Import(tmp_path, {DATA: records}).verdict.split_counts
    assert sum(counts.values()) == 40 and counts["train"] > counts["eval"] > 1


def test_photos_with_one_source_name_are_split_as_if_unnamed_and_adding_more_moves_none(tmp_path):
    records = [name_as_roboflow(record, "cam13") for record in PHOTOS]
    expected = [record for record in records if int.from_bytes(hashlib.sha256(record[ENCODED][0]).digest()) % 5 == 4]
    for count in (10, 20, 40):
        result = Import(tmp_path, {DATA: records[:count]})
        assert sorted(result.images("eval")) == list_names(record for record in expected if record in records[:count])
        assert len(result.payloads()) == count


def test_distinct_photos_that_share_a_few_source_names_are_kept(tmp_path):
    records = [name_as_roboflow(record, f"cam{index % 4}") for index, record in enumerate(PHOTOS)]
    result = Import(tmp_path, {"train/a": records[:28], "valid/a": records[28:]})
    assert (result.verdict.split_counts, result.errors + result.warnings) == ({"train": 28, "eval": 12}, "")


def test_many_augmentations_of_each_photo_share_one_hashed_split(tmp_path):
    records = [
        name_as_roboflow(transform_photo(augment_photo(record, variant), quality=60 + variant), f"field-{index}")
        for index, record in enumerate(PHOTOS[:8])
        for variant in range(18)
    ]
    result = Import(tmp_path, {DATA: records})
    train, held_out = ({name.split(".")[0] for name in result.images(split)} for split in ("train", "eval"))
    assert held_out and not train & held_out and len(result.payloads()) == len(records)


@pytest.mark.parametrize(("background", "count"), [(None, 1), (draw_texture(0), 8)], ids=["one pair", "fixed camera"])
def test_augmented_copies_are_excluded_where_shuffled_pairs_prove_nothing(tmp_path, background, count):
    photos = [draw_photo(seed, background) for seed in range(count)]
    held_out = [name_as_roboflow(record, f"field-{index}") for index, record in enumerate(photos)]
    copies = [name_as_roboflow(augment_photo(record, 0), f"field-{index}") for index, record in enumerate(photos)]
    result = Import(tmp_path, {"train/a": PHOTOS[20:] + copies, "valid/a": held_out})
    assert sorted(result.images("train")) == list_names(PHOTOS[20:])


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_editing_metadata_moves_no_image(tmp_path, image_format):
    originals = [transform_photo(record, image_format=image_format) for record in PHOTOS[:20]]
    edited = {
        "JPEG": map(add_metadata, originals),
        "PNG": map(add_png_text, PHOTOS[:20]),
        "WEBP": (transform_photo(record, image_format="WEBP", xmp=b"<x/>") for record in PHOTOS[:20]),
    }[image_format]
    before, after = Import(tmp_path, {DATA: originals}), Import(tmp_path, {DATA: list(edited)})
    assert not set(before.payloads()) & set(after.payloads())
    assert before.images("eval").keys() == after.images("eval").keys()
    # Release 0.2.0 hashed the whole file. A file without metadata stays in the split that this gave it.
    expected = [record for record in originals if int.from_bytes(hashlib.sha256(record[ENCODED][0]).digest()) % 5 == 4]
    assert sorted(before.images("eval")) == list_names(expected)


def test_adding_near_copies_moves_no_image_and_leaks_none(tmp_path):
    before = Import(tmp_path, {"a": PHOTOS})
    copies = [COPY_FUNCTIONS["shrunk"](record) | {FILENAME: [b"small/" + record[FILENAME][0]]} for record in PHOTOS]
    after = Import(tmp_path, {"a": PHOTOS, "b": copies})
    assert {name for name in after.images("eval") if "/" not in name} == before.images("eval").keys()
    train, held_out = ({name.removeprefix("small/") for name in after.images(split)} for split in ("train", "eval"))
    assert not train & held_out and len(train | held_out) == len(PHOTOS)


@pytest.mark.parametrize("diameter", [4, 24, 60])
@pytest.mark.parametrize(
    "background", [Image.new("RGB", SIZE, "silver"), draw_texture(0)], ids=["plain", "fixed camera"]
)
def test_objects_at_different_positions_on_one_background_are_kept(tmp_path, background, diameter):
    """The grid is symmetric, so on the plain background each image is also the mirror image of another."""
    corners = [(x * (SIZE[0] - diameter) / 8, y * (SIZE[1] - diameter) / 4) for x in range(9) for y in range(5)]
    records = [draw_photo(index, background, diameter, corner) for index, corner in enumerate(corners)]
    result = Import(tmp_path, {"train.record": records[:30], "val.record": records[30:]})
    assert (result.verdict.split_counts, result.errors + result.warnings) == ({"train": 30, "eval": 15}, "")


def test_another_object_at_the_same_position_of_a_fixed_camera_is_kept(tmp_path):
    red = [draw_photo(seed, draw_texture(0)) for seed in range(8)]
    blue = [draw_photo(seed, draw_texture(0), colour="#4040ff") for seed in range(8)]
    result = Import(tmp_path, {"train.record": red, "val.record": blue})
    assert (result.verdict.split_counts, result.errors) == ({"train": 8, "eval": 8}, "")


@pytest.mark.parametrize(("image_count", "jitter"), [(9, 0), (60, 0), (60, 1)])
def test_parts_in_an_inspection_fixture_are_kept(tmp_path, image_count, jitter):
    records, rng = [], random.Random(0)
    for index in range(image_count):
        image, x, y = draw_texture(0), 45 + index, rng.randrange(35, 70)
        ImageDraw.Draw(image).rectangle((40, 30, 120, 80), "silver")
        ImageDraw.Draw(image).line((x, y, x + 4, y + 4), "black")
        box = [(edge + rng.randint(0, jitter)) / side for edge, side in zip((40, 30, 120, 80), SIZE * 2, strict=True)]
        records.append(build_record(PHOTOS[0], image, box))
    result = Import(tmp_path, {"train.record": records[3:], "val.record": records[:3]})
    assert (result.verdict.split_counts, result.errors + result.warnings) == ({"train": image_count - 3, "eval": 3}, "")
    assert len(Import(tmp_path, {DATA: records}).payloads()) == image_count


def test_a_small_object_is_a_copy_only_if_its_box_barely_moved(tmp_path):
    def draw_photos(left):
        return [draw_photo(seed, diameter=3, corner=(left, 50)) for seed in range(6)]

    relabelled = [transform_photo(record, quality=90) for record in draw_photos(50)]
    relabelled = [record | {key: [record[key][0] + 0.005] for key in BOX_KEYS} for record in relabelled]
    moved = [record | {FILENAME: [b"moved-" + record[FILENAME][0]]} for record in draw_photos(70)]
    result = Import(tmp_path, {"train.record": relabelled + moved, "val.record": draw_photos(50)})
    assert sorted(result.images("train")) == list_names(moved)


def test_frames_of_short_still_videos_are_refused(tmp_path):
    frames = [transform_photo(record, quality=quality) for record in PHOTOS[:3] for quality in range(60, 76)]
    result = Import(tmp_path, {DATA: frames})
    assert "adjacent frames of one video" in result.errors and result.payloads() == []
    assert "adjacent frames of one video" in inspect_data(result.data)["errors"][0]


def test_what_remains_of_train_is_checked_again(tmp_path):
    result = Import(tmp_path, {"train.record": PHOTOS[:2] + without(PHOTOS[2:9], *OBJECTS), "val.record": PHOTOS[:2]})
    assert "every labelled training image has a held-out copy" in result.errors and result.payloads() == []
    rare = PHOTOS[0] | {TEXT: [b"rare"], LABEL: [2]}
    result = Import(tmp_path, {"train.record": [rare, *PHOTOS[1:5]], "val.record": [rare]})
    assert "Classes that the train split lacks (1)" in result.warnings


def test_convert_inspect_and_the_import_exclude_the_same_images(tmp_path, monkeypatch):
    monkeypatch.setattr("pipefit.detection.convert.output.SHARD_BYTES", 15_000)
    copies = [COPY_FUNCTIONS[kind](PHOTOS[index]) for index, kind in enumerate(["identical", "shrunk", "mirrored"])]
    files = build_voc_files("train", copies + PHOTOS[4:14]) | build_voc_files("val", PHOTOS[:4])
    converted, imported = Result(tmp_path, files), Import(tmp_path, files)
    assert sorted(f"{stem}.jpg" for stem in converted.splits["train"]) == list_names(PHOTOS[4:14])
    assert (converted.report.splits, converted.report.classes) == ({"train": 10, "val": 4}, {"disc": 14})
    assert "held-out images (3): train/0.jpg: also in val, as val/0.jpg" in converted.warnings
    assert sorted(path.name for path in converted.folder.iterdir()) == ["label_map.pbtxt", *converted.report.files]
    assert sorted(imported.images("train")) == list_names(PHOTOS[4:14])
    assert inspect_data(imported.data)["splits"] == {"train": 10, "val": 4}


def test_convert_refuses_a_train_split_that_is_mostly_copies(tmp_path):
    files = build_voc_files("train", PHOTOS[:9]) | build_voc_files("val", PHOTOS[:8])
    assert "would leave under 25% of the distinct training images" in refusal(tmp_path, files)


def test_a_truncated_copy_is_an_error_and_no_traceback(tmp_path):
    truncated = PHOTOS[0] | {ENCODED: [PHOTOS[0][ENCODED][0][:-300]]}
    data = write_records(tmp_path, {"train.record": [truncated, *PHOTOS[1:4]], "val.record": [truncated]})
    assert "record 1, image 0.jpg: the image cannot be decoded" in inspect_data(data)["errors"][0]
