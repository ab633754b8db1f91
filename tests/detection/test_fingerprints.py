import io
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipefit.detection import copies, fingerprints
from pipefit.detection.convention import ENCODED
from pipefit.detection.copies import find_copies, match_copies
from pipefit.detection.fingerprints import FINGERPRINT_BYTES, compute_fingerprint, read_fingerprints
from pipefit.detection.image_identity import digest_image, parse_source_name
from pipefit.records import Example, shards
from tests.data_cases import DATA, encode, example, write_records
from tests.detection.photos import COPY_FUNCTIONS, draw_photo, draw_texture, transform_photo
from tests.detection.test_honest_splits import PHOTOS
from tests.detection.test_intake import Import

SAMPLE = Path(__file__).parents[2] / "data" / "sample"
HASH = "0e380074c6fad3d33ce6a53ea2e8821c"


def compute_fingerprints(records):
    content = b"".join(compute_fingerprint(Example.FromString(example(record))) for record in records)
    return np.frombuffer(content, np.uint8).reshape(-1, FINGERPRINT_BYTES)


def test_stored_fingerprints_equal_computed_ones_and_need_no_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 20_000)
    result = Import(tmp_path, {"train.record": PHOTOS, "val.record": PHOTOS[:5]})
    files = sorted(map(str, result.out.glob("Split-train/*")))
    with monkeypatch.context() as patch:
        patch.delattr(fingerprints, "compute_fingerprint")
        stored = read_fingerprints(files)
    shutil.rmtree(result.out / shards.ORIGINS)
    assert len(files) > 2 and stored.shape == (35, FINGERPRINT_BYTES)
    assert np.array_equal(stored, read_fingerprints(files))


def test_records_without_images_have_no_fingerprints(tmp_path):
    none = read_fingerprints([str(write_records(tmp_path, {DATA: [{"row": [1]}] * 3}) / DATA)])
    some = compute_fingerprints(PHOTOS[:2])
    assert none.shape == read_fingerprints([]).shape == (0, FINGERPRINT_BYTES)
    assert (find_copies(none, some).tolist(), find_copies(some, none).tolist()) == ([], [False, False])
    missing = compute_fingerprints([{"row": [1]}])
    assert not find_copies(missing, missing).any()


def test_the_sample_has_no_copies():
    train, held_out = (read_fingerprints([str(SAMPLE / f"{split}.tfrecord")]) for split in ("train", "eval"))
    assert (len(train), len(held_out), find_copies(train, held_out).sum()) == (400, 100, 0)


def test_each_copy_is_matched_with_its_original_in_either_direction():
    copies = compute_fingerprints(make_copy(record) for record in PHOTOS[:4] for make_copy in COPY_FUNCTIONS.values())
    originals = compute_fingerprints(PHOTOS)
    for kind in range(len(COPY_FUNCTIONS)):
        assert match_copies(copies[kind :: len(COPY_FUNCTIONS)], originals).tolist() == [0, 1, 2, 3]
        assert match_copies(originals, copies[kind :: len(COPY_FUNCTIONS)]).tolist() == [0, 1, 2, 3] + [-1] * 36


def test_a_fixed_camera_needs_a_bounded_number_of_comparisons(monkeypatch):
    records = [draw_photo(seed, draw_texture(0), diameter=4) for seed in range(10)]
    originals, duplicates = compute_fingerprints(records), compute_fingerprints(map(transform_photo, records))
    others = originals[:1].repeat(20_000, axis=0)
    rows, rng = copies.view_rows(others), np.random.default_rng(0)
    rows["digest"], rows["labels"] = rng.integers(1, 1 << 62, len(rows)), 0
    rows["boxes"][:, 0] = rng.integers(0, 1 << 16, (len(rows), 2))
    counts, compare_rows = [], copies._compare_rows
    monkeypatch.setattr(copies, "_compare_rows", lambda *args: counts.append(len(args[0])) or compare_rows(*args))
    assert match_copies(duplicates, np.concatenate([originals, others])).tolist() == list(range(10))
    assert sum(counts) < 1000


def test_a_narrow_16_bit_image_is_not_a_copy_of_another():
    records = [
        record
        | {
            ENCODED: [
                encode(
                    Image.fromarray(np.asarray(draw_texture(seed).convert("L"), np.uint16) + 7000),
                    "PNG",
                    compress_level=level,
                )
            ]
        }
        for record, seed, level in ((PHOTOS[0], 0, 1), (PHOTOS[0], 0, 9), (PHOTOS[0], 1, 1))
    ]
    assert find_copies(compute_fingerprints(records[1:]), compute_fingerprints(records[:1])).tolist() == [True, False]


def test_an_image_over_the_memory_limit_is_matched_without_decoding(monkeypatch):
    monkeypatch.setattr(fingerprints, "_MAX_DECODING_BYTES", 1000)
    monkeypatch.delattr(Image.Image, "resize")
    copies = compute_fingerprints([COPY_FUNCTIONS["metadata"](PHOTOS[0]), PHOTOS[1]])
    assert find_copies(copies, compute_fingerprints(PHOTOS[:1])).tolist() == [True, False]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_no_corruption_raises_and_pixel_data_changes_the_digest(image_format):
    encoded, rng = encode(draw_texture(0, (40, 40)), image_format), random.Random(0)
    pixels = Image.open(io.BytesIO(encoded)).tobytes()
    changed_count = 0
    for _ in range(100):
        corrupt = bytearray(encoded[: rng.choice([len(encoded), rng.randrange(1, len(encoded))])])
        corrupt[rng.randrange(len(corrupt))] ^= 1 << rng.randrange(8)
        assert compute_fingerprints([PHOTOS[0] | {ENCODED: [bytes(corrupt)]}]).shape == (1, FINGERPRINT_BYTES)
        try:
            is_changed = Image.open(io.BytesIO(corrupt)).tobytes() != pixels
        except (OSError, SyntaxError):
            continue
        changed_count += is_changed
        assert not is_changed or digest_image(bytes(corrupt)) != digest_image(encoded)
    assert changed_count or image_format == "PNG"  # Its checksums make corrupt data fail to decode.


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        (f"barn-owl_jpg.rf.{HASH}.jpg", ("barn-owl", False)),
        (f"train/clip_mp4-0084_png.rf.{HASH}.jpg", ("clip_mp4-0084", False)),
        (f"barn-owl_jpg.rf.{HASH}_jpg.rf.{HASH[::-1]}.jpg", ("barn-owl", False)),
        (f"IMG_20240409_161000_JPG.rf.{HASH}.jpg", ("IMG_20240409_161000", False)),
        (f"DSC0042_jpeg_jpg.rf.{HASH}.jpg", ("DSC0042", True)),
        (f"0001_jpg.rf.{HASH}.jpg", ("0001", True)),
        (f"image_jpg.rf.{HASH}.jpg", None),
        ("antenna_rf_module.jpg", None),
        ("", None),
    ],
)
def test_parse_source_name(filename, expected):
    assert parse_source_name(filename) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_a_letterbox_of_any_size_leaves_valid_dimensions(image_format):
    rng = random.Random(0)
    for _ in range(150):
        width, height = (rng.randint(1, rng.choice([12, 700])) for _ in range(2))
        margin, image = rng.randint(0, (height - 1) // 2), Image.new("RGB", (width, height))
        image.paste(draw_texture(0, (width, height - 2 * margin)), (0, margin))
        (row,) = copies.view_rows(compute_fingerprints([PHOTOS[0] | {ENCODED: [encode(image, image_format)]}]))
        assert row["size"][0] == width and 1 <= row["size"][1] <= height
