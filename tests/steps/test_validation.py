"""StatisticsGen, SchemaGen and ExampleValidator."""

import gzip
import itertools
import random
from pathlib import Path

import pytest
import tensorflow_data_validation as tfdv
from tensorflow_metadata.proto.v0 import statistics_pb2
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

from pipefit.detection.convention import CLASS_LABEL, CLASS_TEXT, ENCODED, FILENAME
from pipefit.errors import UserError
from pipefit.records import read_records
from pipefit.steps.beam import make_pipeline
from pipefit.steps.describe import describe
from pipefit.steps.examples import split_files
from pipefit.steps.execute import run_step
from pipefit.steps.statistics_gen import read_statistics
from pipeline.configs import Settings
from pipeline.pipeline import create_pipeline
from tests.data_cases import OBJECTS, make_record, tfrecord, without, write_records, write_shapes


@pytest.fixture
def run_until(tmp_path):
    """Runs the template's first steps in this process, and returns their artifacts by output name."""
    numbers = itertools.count()

    def run(last, data, **settings):
        made, folder = {}, tmp_path / f"run{next(numbers)}"
        for step in describe(create_pipeline(Settings.load(data=str(data), **settings))):
            if step.kind == "executor":
                inputs = {key: made[key] for key in step.inputs}
                folders = {key: str(folder / key) for key in step.outputs}
                made |= run_step(step, inputs, folders, pipeline_name="test", run_id="run")
            if step.id == last:
                return made
        raise AssertionError(last)

    return run


def by_name(statistics):
    return {feature.path.step[0]: feature for feature in statistics.datasets[0].features}


def test_statistics_equal_tfdvs_except_for_the_bytes_of_images(tmp_path, run_until):
    records = [make_record(index) for index in range(40)]
    records[3:5] = without(records[3:5], *OBJECTS)
    data = write_records(tmp_path / "data", {"train.record": records[:30], "eval.record": records[30:]})
    made = run_until("StatisticsGen", data)
    for split, statistics in read_statistics(made["statistics"][0]).items():
        (file,) = split_files(made["examples"], split)
        ours = by_name(statistics)
        theirs = by_name(tfdv.generate_statistics_from_tfrecord(file, pipeline_options=make_pipeline([]).options))
        sizes = [len(record[ENCODED][0]) for record in (records[:30] if split == "train" else records[30:])]
        image = ours.pop(ENCODED)
        del theirs[ENCODED]
        assert ours == theirs and len(ours) == 10
        assert (image.type, image.bytes_stats.max_num_bytes) == (statistics_pb2.FeatureNameStatistics.BYTES, max(sizes))


def test_statistics_over_many_batches_are_those_of_one(tmp_path, run_until):
    rng = random.Random(0)
    rows = [{"x": [rng.random()], "word": [rng.choice([b"a", b"b", b"c"])]} for _ in range(25_000)]
    rows[-1]["rare"] = [7]
    files = {"train.gz": gzip.compress(tfrecord(rows)), "eval.record": rows[:5]}
    made = run_until("StatisticsGen", write_records(tmp_path / "data", files))
    ours = by_name(read_statistics(made["statistics"][0])["train"])
    payloads = [payload for file in split_files(made["examples"], "train") for payload in read_records(file)]
    whole = ExamplesToRecordBatchDecoder().DecodeBatch(payloads)
    theirs = by_name(tfdv.statistics.stats_impl.generate_statistics_in_memory(whole))
    assert ours["word"] == theirs["word"]
    assert ours["rare"].num_stats.common_stats.num_missing == 24_999
    for name in ("mean", "std_dev", "min", "max"):
        assert getattr(ours["x"].num_stats, name) == pytest.approx(getattr(theirs["x"].num_stats, name))


def test_a_kept_schema_takes_new_images_and_stops_a_real_anomaly(tmp_path, run_until):
    one_box_each = [make_record(index * 3) for index in range(12)]
    first = write_records(tmp_path / "first", {"train.record": one_box_each[:9], "test.record": one_box_each[9:]})
    inferred = Path(run_until("ExampleValidator", first)["schema"][0].uri, "schema.pbtxt").read_text()
    assert "img_0" not in inferred
    kept = tmp_path / "schema.pbtxt"
    kept.write_bytes(inferred.replace("\n", "\r\n").encode("utf-8-sig"))

    more = [make_record(index, 128, 64) for index in range(100, 130)]
    more[0] = without(more[:1], *OBJECTS)[0]
    second = write_records(tmp_path / "second", {"train.record": more[:24], "test.record": more[24:]})
    assert "anomalies" in run_until("ExampleValidator", second, schema=str(kept))

    count = len(more[25][CLASS_TEXT])
    more[25] |= {CLASS_TEXT: [b"hexagon"] * count, CLASS_LABEL: [3] * count}
    third = write_records(tmp_path / "third", {"train.record": more[:24], "test.record": more[24:]})
    with pytest.raises(
        UserError, match=r"(?s)does not match .*schema.pbtxt:\n  test, image/object/class/text: .*hexagon"
    ):
        run_until("ExampleValidator", third, schema=str(kept))


def test_an_inferred_schema_fits_splits_that_differ(tmp_path, run_until):
    train = without([make_record(index) for index in range(8)], FILENAME)
    held_out = [make_record(index) | {"camera": [b"left"]} for index in range(8, 12)]
    data = write_records(tmp_path / "data", {"train.record": train, "eval.record": held_out})
    assert "anomalies" in run_until("ExampleValidator", data)


def test_a_broken_kept_schema_is_named_with_its_line(tmp_path, run_until):
    (tmp_path / "kept.pbtxt").write_text('feature {\n  nmae: "x"\n}\n')
    with pytest.raises(UserError, match=r"kept.pbtxt is not a schema.* 2:3"):
        run_until("SchemaGen", write_shapes(tmp_path / "data", train=3, eval=2), schema=str(tmp_path / "kept.pbtxt"))
