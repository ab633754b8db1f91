"""ImportExampleGen's input and output on a real S3 store."""

import fsspec
import pytest

from pipefit.detection.copies import find_copies
from pipefit.detection.fingerprints import read_fingerprints
from pipefit.detection.intake import Request, take_in
from pipefit.detection.scan import scan
from pipefit.errors import UserError
from pipefit.records import input_files, pieces, shards
from pipefit.steps.file_states import are_states_current
from pipefit.steps.file_tracking import collect_file_states, track_files
from pipefit.steps.step import TRAINER, Step
from tests.data_cases import DATA, FAULTY, GOOD, LABEL_MAP, TEXT, cases, without, write_records
from tests.services.seaweedfs import ACCESS_KEY, SECRET_KEY, object_store
from tests.steps.test_example_gen import check, contents, run

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("store"), ["records"]) as store, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setitem(
            fsspec.config.conf, "s3", {"key": ACCESS_KEY, "secret": SECRET_KEY, "endpoint_url": store.endpoint}
        )
        yield store.files


def upload(bucket, folder, name):
    for relative, content in contents(folder).items():
        bucket.pipe_file(f"records/{name}/{relative}", content)
    return f"s3://records/{name}"


def inspect(location):
    return take_in(Request(location), lambda tasks, job: [scan(task, job) for task in tasks])


def test_a_bucket_gives_the_same_shards_as_a_folder(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "TASK_BYTES", 12_000)
    monkeypatch.setattr(pieces, "_FETCHED_TOGETHER_BYTES", 9000)
    records = without(GOOD, TEXT)
    files = {f"train/{i}": records[i : i + 1] for i in range(10)} | {
        "train/large": records[10:25],
        "val/a": records[25:],
    }
    folder = write_records(tmp_path / "in", files | {"label_map.pbtxt": LABEL_MAP, "_SUCCESS": b""})
    location = upload(bucket, folder, "shapes [v2]")
    assert len(input_files(location)) == 13 and len(input_files(f"{location}/train/?")) == 10
    local, remote = run(folder, tmp_path / "out"), run(location, "s3://records/out")
    assert remote.mlmd_artifact.custom_properties == local.mlmd_artifact.custom_properties
    written = {path.removeprefix("records/out/"): bucket.cat_file(path) for path in bucket.find("records/out")}
    expected = contents(local.uri)
    assert written.keys() == expected.keys()
    assert all(written[name] == expected[name] for name in expected if name.startswith("Split-"))


def test_copies_are_excluded_from_shards_in_a_bucket(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 5000)
    run(write_records(tmp_path, {"trainval.record": GOOD, "val.record": GOOD[:12]}), "s3://records/copies")
    train, held_out = (
        read_fingerprints([f"s3://{path}" for path in bucket.find(f"records/copies/Split-{split}")])
        for split in ("train", "eval")
    )
    assert (len(train), len(held_out), find_copies(train, held_out).any()) == (18, 12, False)


def test_problems_are_named_by_address(bucket, tmp_path):
    location = upload(bucket, cases()["truncated_jpeg"].write(tmp_path), "cut")
    place = f"{location}/{DATA}, record 8, image {FAULTY}"
    assert place in inspect(f"{location}/{DATA}").errors[0]
    with pytest.raises(UserError, match=place):
        check(run(location, "s3://records/cut-out"))
    with pytest.raises(UserError, match="absent does not exist"):
        inspect("s3://records/absent")


def test_an_annotation_folder_is_fetched_and_converted(bucket, tmp_path):
    files = {"classes.txt": b"cell\n"}
    for i, record in enumerate(GOOD[:4]):
        files |= {f"images/{i}.jpg": record["image/encoded"][0], f"labels/{i}.txt": b"0 0.5 0.5 0.5 0.5\n"}
    verdict = inspect(upload(bucket, write_records(tmp_path, files), "yolo"))
    assert (verdict.errors, verdict.classes) == ([], {"cell": 4})


def test_an_object_that_user_code_opens_is_a_cache_dependency(bucket):
    bucket.pipe_file("records/words.txt", b"a")
    step = Step(id="Trainer", component="Trainer", executor=TRAINER)
    with track_files(step, []), fsspec.open("s3://records/words.txt"):
        states = [state for state in collect_file_states() if state[1].startswith("s3://")]
    assert are_states_current(states)
    bucket.pipe_file("records/words.txt", b"b")
    assert not are_states_current(states)
