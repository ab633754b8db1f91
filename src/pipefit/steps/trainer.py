"""Trainer's executor."""

import glob
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import json_format
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.io import fileio
from tfx.proto import trainer_pb2
from tfx.utils import io_utils, path_utils

from pipefit.errors import UserError
from pipefit.records.shards import remove_folder
from pipefit.records.splits import role_of
from pipefit.steps.examples import split_files, split_label, split_names
from pipefit.steps.execute import Artifacts
from pipefit.steps.gate.held_out import record_training_images
from pipefit.steps.outside_files import files_under, fingerprint
from pipefit.steps.plain_folder import plain_folder
from pipefit.steps.step import load
from pipefit.storage import download, scheme_of
from pipefit.versions.checksums import record_checksums


class DataAccessor:
    """The part of TFX's class of this name that a stock `run_fn` uses."""

    @staticmethod
    def tf_dataset_factory(files: list[str], options: Any, schema: Any) -> Any:
        from tfx_bsl.public import tfxio

        if not files:
            raise UserError("There is no validation split, and a test split must not steer training. Add a val split.")
        source = tfxio.TFExampleRecord(list(map(glob.escape, files)), schema=schema, telemetry_descriptors=["Trainer"])
        return source.TensorFlowDataset(options)


@dataclass(frozen=True)
class FnArgs:
    """Has the fields of TFX's FnArgs, whose module loads every component. Files are named one by one."""

    working_dir: str
    train_files: list[str]
    eval_files: list[str]
    train_steps: int | None
    schema_path: str | None
    transform_graph_path: str | None
    serving_model_dir: str
    eval_model_dir: str
    model_run_dir: str
    custom_config: dict[str, Any]
    data_accessor: type[DataAccessor] = DataAccessor
    eval_steps: int | None = None
    base_model: str | None = None
    hyperparameters: dict[str, Any] | None = None
    checkpoint_dir: str | None = None
    """Outlives a killed step, and is the same again only for the same inputs and settings. It may be in a bucket."""

    @property
    def schema_file(self) -> str | None:
        return self.schema_path

    @property
    def transform_output(self) -> str | None:
        return self.transform_graph_path


def files_of(names: list[str]) -> list[str]:
    """Lets a `run_fn` work under stock Trainer too, which gives patterns in place of files."""
    return [file for name in names for file in ([name] if fileio.exists(name) else sorted(fileio.glob(name)))]


class Executor(BaseExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        train_args = json_format.Parse(exec_properties["train_args"], trainer_pb2.TrainArgs())
        examples, (model,) = input_dict["examples"], output_dict["model"]
        schemas, graphs = input_dict.get("schema"), input_dict.get("transform_graph")
        # The user's test split stands in for a missing eval split. It must not steer training.
        may_validate = "eval" in split_names(examples) and role_of(split_label(examples, "eval")) != "test"
        base_model = exec_properties.get("base_model_dir")
        lasting = self._context.stateful_working_dir if self._context else None
        checkpoint_dir = lasting and f"{lasting}/{_work_digest(input_dict, exec_properties)}"
        with plain_folder() as work:
            if base_model and scheme_of(base_model):
                download(base_model, base_model := f"{work}/base_model")
            if graphs:
                download(graphs[0].uri, f"{work}/transform_graph")
            fn_args = FnArgs(
                working_dir=work,
                train_files=[file for split in train_args.splits or ["train"] for file in split_files(examples, split)],
                eval_files=split_files(examples, "eval") if may_validate else [],
                train_steps=train_args.num_steps or None,
                schema_path=io_utils.get_only_uri_in_dir(schemas[0].uri) if schemas else None,
                transform_graph_path=f"{work}/transform_graph" if graphs else None,
                serving_model_dir=path_utils.serving_model_dir(model.uri),
                eval_model_dir=path_utils.eval_model_dir(model.uri),
                model_run_dir=output_dict["model_run"][0].uri,
                custom_config=json.loads(exec_properties.get("custom_config") or "null") or {},
                base_model=base_model and os.path.expanduser(base_model),
                checkpoint_dir=checkpoint_dir,
            )
            load(exec_properties["run_fn"])(fn_args)
        if os.path.isdir(fn_args.serving_model_dir):
            record_training_images(Path(fn_args.serving_model_dir), fn_args.train_files)
            record_checksums(Path(model.uri), Path(fn_args.serving_model_dir))
        if checkpoint_dir:
            with suppress(Exception):  # A store that refuses has been reported, and the model is safe.
                remove_folder(checkpoint_dir)


def _work_digest(inputs: Artifacts, properties: dict[str, Any]) -> str:
    """An artifact never changes, so its address stands for its content."""
    addresses = {key: [artifact.uri for artifact in artifacts] for key, artifacts in inputs.items()}
    weights = fingerprint(files_under(properties["base_model_dir"])) if properties.get("base_model_dir") else None
    return hashlib.sha256(json.dumps([addresses, properties, weights], sort_keys=True).encode()).hexdigest()[:16]
