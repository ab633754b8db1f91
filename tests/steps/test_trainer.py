from pathlib import Path

import pytest
from tensorflow_metadata.proto.v0 import schema_pb2

from pipefit.records import Example
from pipefit.steps.execute import run_step
from pipefit.steps.step import TRAINER, Step
from pipefit.steps.trainer import DataAccessor, Executor, files_of
from tests.components.helpers import artifact, examples_artifact

calls = []


def remember(fn_args):
    calls.append(fn_args)


@pytest.mark.parametrize(("label", "eval_files"), [("val", 1), ("eval", 1), ("test", 0), ("testing", 0)])
def test_run_fn_never_sees_the_users_test_split(tmp_path, label, eval_files):
    examples = examples_artifact(tmp_path / "a [b]*", {"train": [b""], "eval": [b""]}, {"eval": label})
    outputs = {"model": [artifact("Model", tmp_path / "m")], "model_run": [artifact("ModelRun", tmp_path / "r")]}
    properties = {"run_fn": f"{__name__}.remember", "train_args": '{"num_steps": 3}', "custom_config": '{"a": 1}'}
    Executor().Do({"examples": [examples]}, outputs, properties)
    fn_args = calls.pop()
    assert files_of(fn_args.train_files) == [f"{examples.uri}/Split-train/data.gz"]
    assert len(fn_args.eval_files) == eval_files
    assert (fn_args.train_steps, fn_args.custom_config, fn_args.transform_output) == (3, {"a": 1}, None)
    assert Path(fn_args.serving_model_dir) == tmp_path / "m" / "Format-Serving"


def test_the_checkpoint_folder_is_the_same_only_for_the_same_work(tmp_path):
    weights = tmp_path / "weights" / "model.h5"
    weights.parent.mkdir()
    weights.write_text("one")
    first, second = (examples_artifact(tmp_path / name, {"train": [b""]}) for name in "ab")

    def folder(examples=first, script="", steps=3):
        arguments = {"run_fn": f"{__name__}.remember", "train_args": f'{{"num_steps": {steps}}}'}
        step = Step(
            id="Trainer",
            component="Trainer",
            executor=TRAINER,
            outputs={key: {"type": "tfx.types.standard_artifacts.Model"} for key in ("model", "model_run")},
            properties=arguments | {"base_model_dir": str(weights.parent)},
            script=script,
        )
        outputs = dict.fromkeys(step.outputs, str(tmp_path / f"run {len(calls)}"))
        run_step(step, {"examples": [examples]}, outputs, pipeline_name="p", run_id="1", lasting_folder=str(tmp_path))
        return calls[-1].checkpoint_dir

    folders = [folder(), folder(second), folder(steps=4), folder(script="one"), folder(script="two")]
    assert folder() == folders[0]
    weights.write_text("two")
    assert len({*folders, folder()}) == 6


def test_a_stock_run_fn_can_read_its_files(tmp_path):
    from tfx_bsl.public.tfxio import TensorFlowDatasetOptions

    example = Example(features={"feature": {"x": {"int64_list": {"value": [7]}}}})
    examples = examples_artifact(tmp_path / "[a]", {"train": [example.SerializeToString()] * 2})
    schema = schema_pb2.Schema(feature=[{"name": "x", "type": "INT"}])
    options = TensorFlowDatasetOptions(batch_size=2, num_epochs=1)
    (batch,) = DataAccessor.tf_dataset_factory([f"{examples.uri}/Split-train/data.gz"], options, schema)
    assert batch["x"].values.numpy().tolist() == [7, 7]


def test_stock_trainers_patterns_are_expanded(tmp_path):
    for name in "ba":
        (tmp_path / name).touch()
    assert files_of([f"{tmp_path}/*"]) == [f"{tmp_path}/a", f"{tmp_path}/b"]
