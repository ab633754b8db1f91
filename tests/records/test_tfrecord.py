import gzip
import io
import random
import struct
import zlib

import pytest

from pipefit.errors import UserError
from pipefit.records import Example, RecordWriter, read_records, tfrecord
from tests.data_cases import GOOD, example

TENSORFLOW_NAMES = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def random_payloads(rng, sizes=(0, 1, 11, 12, 300, 65_535, 65_536, 1_100_000)):
    return [rng.choice([rng.randbytes, bytes])(rng.choice(sizes)) for _ in range(rng.randrange(1, 7))]


def packed(payloads, compression="none", level=6):
    buffer = io.BytesIO()
    with RecordWriter(buffer, compression, level) as writer:
        for payload in payloads:
            writer.write(payload)
    return buffer.getvalue()


def write_with_tensorflow(tf, path, payloads, compression):
    with tf.io.TFRecordWriter(str(path), TENSORFLOW_NAMES[compression]) as writer:
        for payload in payloads:
            writer.write(payload)


def read_until_damage(records, damage):
    read = []
    try:
        read.extend(records)
    except damage:
        return read, True
    return read, False


@pytest.mark.parametrize("compression", TENSORFLOW_NAMES)
def test_we_read_what_tensorflow_writes(tf, tmp_path, compression):
    for seed in range(25):
        payloads = random_payloads(random.Random(seed))
        write_with_tensorflow(tf, tmp_path / "a", payloads, compression)
        assert list(read_records(tmp_path / "a")) == payloads


@pytest.mark.parametrize("compression", TENSORFLOW_NAMES)
def test_tensorflow_reads_what_we_write(tf, tmp_path, compression):
    for seed in range(25):
        payloads = random_payloads(random.Random(seed))
        (tmp_path / "a").write_bytes(packed(payloads, compression, level=seed % 2))
        dataset = tf.data.TFRecordDataset(str(tmp_path / "a"), TENSORFLOW_NAMES[compression])
        assert list(dataset.as_numpy_iterator()) == payloads


def damaged(content, rng):
    at = rng.randrange(2, len(content))
    cut = rng.random() < 0.5
    return content[:at] if cut else content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]


def test_cut_and_flipped_bytes_stop_us_where_they_stop_tensorflow(tf, tmp_path):
    path, stops = tmp_path / "a", 0
    for seed in range(200):
        rng = random.Random(seed)
        write_with_tensorflow(tf, path, random_payloads(rng, (0, 1, 30)), "none")
        path.write_bytes(damaged(path.read_bytes(), rng))
        ours = read_until_damage(read_records(path), UserError)
        theirs = tf.compat.v1.io.tf_record_iterator(str(path))
        records, stopped = read_until_damage(theirs, tf.errors.DataLossError)
        assert ours[0] == records and ours[1] >= stopped, seed  # It takes some cuts for the end of the file.
        stops += ours[1]
    assert stops > 180


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_damage_to_a_compressed_file_never_changes_the_records_silently(tf, tmp_path, compression):
    path = tmp_path / "a"
    for seed in range(300):
        rng = random.Random(seed)
        payloads = random_payloads(rng, (0, 1, 30, 500))
        write_with_tensorflow(tf, path, payloads, compression)
        path.write_bytes(damaged(path.read_bytes(), rng))
        read, stopped = read_until_damage(read_records(path), UserError)
        assert read == (payloads[: len(read)] if stopped else payloads), seed


def test_our_example_is_tensorflows(tf):
    payload = example(GOOD[5])
    theirs = tf.train.Example.FromString(payload)
    assert theirs.features.feature["image/width"].int64_list.value == [96]
    assert Example.FromString(theirs.SerializeToString()).SerializeToString(deterministic=True) == payload


def test_joined_gzip_files_are_one_file(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(packed([b"a"])) + gzip.compress(b"") + gzip.compress(packed([b"b"])))
    assert list(read_records(tmp_path / "a")) == [b"a", b"b"]


@pytest.mark.parametrize("start", [b"\x1f\x8b\x08", zlib.compress(b"")[:2]])
def test_a_plain_file_may_begin_like_a_compressed_one(tmp_path, start):
    payload = bytes(int.from_bytes(start, "little"))
    (tmp_path / "a").write_bytes(packed([payload]))
    assert (tmp_path / "a").read_bytes().startswith(start)
    assert list(read_records(tmp_path / "a")) == [payload]


def test_a_huge_length_with_a_true_checksum_is_refused_before_it_is_allocated(tmp_path):
    length = struct.pack("<Q", 1 << 40)
    (tmp_path / "a").write_bytes(packed([b"a"]) + length + struct.pack("<I", tfrecord._checksum(length)))
    with pytest.raises(UserError, match=r"a, record 2: .* over the limit of 256 MiB"):
        list(read_records(tmp_path / "a"))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*absent: No such file"):
        list(read_records(tmp_path / "absent"))
