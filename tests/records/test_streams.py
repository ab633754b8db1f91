import tracemalloc
from collections import Counter
from itertools import islice

import pytest

from pipefit.errors import UserError
from pipefit.records import RecordWriter
from pipefit.records.streams import batches, shuffled_forever


def write_shards(folder, shards):
    paths = []
    for number, records in enumerate(shards):
        paths.append(str(folder / f"[{number}].gz"))
        with open(paths[-1], "wb") as file, RecordWriter(file, "gzip", level=0) as writer:
            for record in records:
                writer.write(record)
    return paths


def test_a_batch_ends_at_either_limit():
    records = [b"a", b"b", b"c", b"dddddd", b"e"]
    assert list(batches(records, max_records=3, max_bytes=5)) == [[b"a", b"b", b"c"], [b"dddddd"], [b"e"]]


@pytest.mark.parametrize("buffer_bytes", [1, 500, 1 << 20])
def test_each_pass_holds_every_record_once_in_an_order_set_by_the_seed(tmp_path, buffer_bytes):
    shards = [[b"%d.%d" % (shard, number) for number in range(shard % 5)] for shard in range(100)]
    files, records = write_shards(tmp_path, shards), sorted(record for shard in shards for record in shard)
    first, again, other = (list(islice(shuffled_forever(files, seed, buffer_bytes), 400)) for seed in (1, 1, 2))
    assert sorted(first[:200]) == sorted(first[200:]) == records
    assert first[:200] != first[200:]
    assert first == again != other


def test_data_sorted_by_class_is_mixed_through_a_small_buffer(tmp_path):
    files = write_shards(tmp_path, [[bytes([shard // 100]) * 100] * 20 for shard in range(300)])
    stream = shuffled_forever(files, 0, buffer_bytes=50_000)
    for _ in range(30):
        counts = Counter(record[0] for record in islice(stream, 200))
        assert min(counts[number] for number in range(3)) >= 30


def test_memory_is_bounded_in_bytes_however_large_the_records(tmp_path):
    files = write_shards(tmp_path, [[bytes(500_000)] * 2] * 50)
    tracemalloc.start()
    try:
        assert sum(map(len, islice(shuffled_forever(files, 0, buffer_bytes=2 << 20), 100))) == 50_000_000
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_no_records_is_an_error_and_not_an_endless_wait(tmp_path):
    with pytest.raises(UserError, match="no records to train on"):
        next(shuffled_forever(write_shards(tmp_path, [[]]), 0))
