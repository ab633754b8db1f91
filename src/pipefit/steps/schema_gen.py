"""SchemaGen's executor."""

import os
from pathlib import Path
from typing import Any

import tensorflow_data_validation as tfdv
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.io import fileio

from pipefit.errors import UserError
from pipefit.steps.execute import Artifacts
from pipefit.steps.statistics_gen import read_statistics
from pipefit.steps.step import load

FILE_NAME = "schema.pbtxt"


def read_schema(location: str) -> schema_pb2.Schema:
    with fileio.open(os.path.expanduser(location), "rb") as file:
        try:
            return text_format.Parse(file.read().decode("utf-8-sig"), schema_pb2.Schema())
        except (text_format.ParseError, UnicodeDecodeError) as error:
            raise UserError(f"{location} is not a schema in UTF-8 protobuf text: {error}") from None


def infer_schema(statistics: list[Any]) -> schema_pb2.Schema:
    schema = tfdv.infer_schema(statistics[0])
    # Twice round, so that the first split also fits the features that only a later one has.
    for split in statistics[1:] + statistics:
        schema = tfdv.update_schema(schema, split)
    return schema


class Executor(BaseExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        (output,) = output_dict["schema"]
        if kept := exec_properties.get("schema_file"):
            schema = read_schema(kept)
            output.set_string_custom_property("schema_file", kept)
        else:
            schema = infer_schema(list(read_statistics(input_dict["statistics"][0]).values()))
            if adjust_fn := exec_properties.get("adjust_fn"):
                load(adjust_fn)(schema)
        Path(output.uri, FILE_NAME).write_text(text_format.MessageToString(schema, as_utf8=True), encoding="utf-8")
