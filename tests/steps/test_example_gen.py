import json
import shutil
from pathlib import Path

import pytest

from pipefit.errors import UserError
from pipefit.records import Example, pieces, read_records, shards
from pipefit.steps.beam import make_pipeline
from pipefit.steps.example_gen import Executor
from pipefit.steps.image_checks import check_images
from pipefit.steps.messages import get_fact
from tests.data_cases import DATA, FAULTY, GOOD, cases, example, write_records, write_shapes

# isort: split
from tfx.types.standard_artifacts import Examples


def run(data, out, *beam_args, executor=Executor, **properties):
    examples = Examples()
    examples.uri = str(out)
    context = Executor.Context(make_beam_pipeline_fn=lambda: make_pipeline(beam_args))
    properties = {key: value if isinstance(value, int) else json.dumps(value) for key, value in properties.items()}
    executor(context).Do({}, {"examples": [examples]}, {"input_base": str(data), **properties})
    return examples


def check(examples):
    check_images(examples, lambda: make_pipeline([]))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def payloads(folder):
    return [payload for shard in sorted(folder.iterdir()) for payload in read_records(shard)]


def test_the_artifact(tmp_path):
    examples = run(cases()["image_in_both_splits"].write(tmp_path / "in"), tmp_path / "out")
    assert examples.split_names == '["train", "eval"]'
    assert [get_fact(examples, name) for name in ("split_counts", "split_labels", "classes")] == [
        {"train": 23, "eval": 6},
        {"train": "train", "eval": "test"},
        ["circle", "square"],
    ]
    assert FAULTY in get_fact(examples, "warnings")[0]
    assert examples.get_string_custom_property("payload_format") == "FORMAT_TF_EXAMPLE"
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["Origins", "Split-eval", "Split-train"]
    assert sorted(payloads(tmp_path / "out/Split-train")) == sorted(map(example, GOOD[:7] + GOOD[8:24]))
    check(examples)


def test_the_latest_span_is_recorded(tmp_path):
    write_shapes(tmp_path / "in/span-1/v1", all=9)
    write_shapes(tmp_path / "in/span-2/v3", all=12)
    config = {"splits": [{"name": "all", "pattern": "span-{SPAN}/v{VERSION}/*"}]}
    examples = run(tmp_path / "in", tmp_path / "out", input_config=config)
    assert [examples.get_int_custom_property(name) for name in ("span", "version")] == [2, 3]
    assert sum(get_fact(examples, "split_counts").values()) == 12


def test_bad_data_is_a_user_error_and_leaves_nothing(tmp_path):
    with pytest.raises(UserError, match=f"{DATA}, record 8, image {FAULTY}: box 1 has xmin nan"):
        run(cases()["box_nan"].write(tmp_path / "in"), tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


def test_the_decode_check_names_the_original_record(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "TASK_BYTES", 12_000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 3000)
    data = cases()["truncated_jpeg"].write(tmp_path / "in")
    examples = run(data, tmp_path / "out")
    with pytest.raises(UserError, match=f"{data}/{DATA}, record 8, image {FAULTY}: the image cannot be decoded"):
        check(examples)


def test_the_decode_check_skips_jpegs_that_the_import_decoded(tmp_path, monkeypatch):
    examples = run(write_shapes(tmp_path / "in", train=4, eval=2), tmp_path / "out")
    monkeypatch.delattr("pipefit.steps.image_checks.check_decodes")
    check(examples)
    shutil.rmtree(tmp_path / "out" / shards.ORIGINS)
    with pytest.raises(Exception, match="check_decodes"):
        check(examples)


def test_the_decode_check_reads_another_programs_artifact(tmp_path):
    examples = Examples()
    examples.uri, examples.split_names = str(tmp_path), '["train"]'
    write_records(tmp_path / "Split-train", cases()["truncated_jpeg"].files)
    with pytest.raises(UserError, match=f"Split-train/{DATA}, record 8, image {FAULTY}"):
        check(examples)


def test_worker_processes_write_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "TASK_BYTES", 12_000)
    data = cases()["text_labels_only"].write(tmp_path / "in")
    alone = run(data, tmp_path / "alone")
    several = run(data, tmp_path / "several", "--direct_running_mode=multi_processing", "--direct_num_workers=2")
    assert contents(several.uri) == contents(alone.uri) and len(contents(alone.uri)) > 12
    assert several.mlmd_artifact.custom_properties == alone.mlmd_artifact.custom_properties


def test_an_output_config_splits_other_records_exactly_as_tfx_does(tmp_path):
    from tfx.components.example_gen.import_example_gen.executor import Executor as Stock

    data = write_records(tmp_path / "in", {DATA: [{"row": [i], "name": [b"n%d" % i], "x": [0.5]} for i in range(200)]})
    splits = [{"name": name, "hash_buckets": count} for name, count in {"train": 5, "eval": 2, "spare": 1}.items()]
    configs = {
        "input_config": {"splits": [{"name": "all", "pattern": "*"}]},
        "output_config": {"split_config": {"splits": splits}},
    }
    ours = run(data, tmp_path / "ours", **configs)
    stock = run(data, tmp_path / "stock", executor=Stock, output_data_format=6, **configs)
    assert ours.split_names == stock.split_names and get_fact(ours, "classes") is None
    for split in ("train", "eval", "spare"):
        rows = [
            sorted(
                Example.FromString(payload).features.feature["row"].int64_list.value[0] for payload in payloads(folder)
            )
            for folder in (tmp_path / "ours" / f"Split-{split}", tmp_path / "stock" / f"Split-{split}")
        ]
        assert rows[0] == rows[1] != []
