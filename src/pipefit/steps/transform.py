"""Transform's executor: TensorFlow Transform's analysis alone, on the columns that it needs."""

import inspect
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import apache_beam as beam
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from tensorflow_transform.tf_metadata import metadata_io
from tfx.utils import io_utils
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder
from tfx_bsl.tfxio.tensor_representation_util import ProjectTensorRepresentationsInSchema
from tfx_bsl.tfxio.tf_example_record import TFExampleBeamRecord

from pipefit.records import read_records
from pipefit.records.shards import remove_folder
from pipefit.records.streams import batches
from pipefit.steps.beam import BeamExecutor
from pipefit.steps.examples import split_files
from pipefit.steps.execute import Artifacts
from pipefit.steps.light_imports import hidden
from pipefit.steps.plain_folder import plain_folder
from pipefit.steps.step import load
from pipefit.storage import download

MAX_BATCH_RECORDS = 10_000


def read_columns(file: str, schema: bytes) -> Iterator[Any]:
    """Arrow batches of the schema's features. The decoder passes over all others."""
    decoder = ExamplesToRecordBatchDecoder(schema)
    return map(decoder.DecodeBatch, batches(read_records(file), MAX_BATCH_RECORDS))


@contextmanager
def _work_folder(pipeline: beam.Pipeline) -> Iterator[str]:
    """Workers on other machines need a folder that they share with this one: Beam's `--temp_location`."""
    shared = pipeline.options.view_as(GoogleCloudOptions).temp_location
    with plain_folder() as local:
        work = f"{shared.rstrip('/')}/{os.path.basename(local)}" if shared else local
        try:
            yield work
        finally:
            if shared:
                remove_folder(work)


class Executor(BeamExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        (graph,) = output_dict["transform_graph"]
        schema = io_utils.SchemaReader().read(io_utils.get_only_uri_in_dir(input_dict["schema"][0].uri))
        preprocessing_fn = load(exec_properties["preprocessing_fn"])
        if "custom_config" in inspect.signature(preprocessing_fn).parameters:
            custom_config = json.loads(exec_properties.get("custom_config") or "null")
            preprocessing_fn = partial(preprocessing_fn, custom_config=custom_config)

        source = TFExampleBeamRecord("tfrecords_gzip", ["Transform"], schema)
        specs = source.TensorAdapter().OriginalTypeSpecs()
        analysed = tft.get_analyze_input_columns(preprocessing_fn, specs)
        files = split_files(input_dict["examples"], "train") if analysed else []
        columns = analysed or list(specs)
        column_schema = ProjectTensorRepresentationsInSchema(schema, columns).SerializeToString()

        pipeline = self._make_beam_pipeline()
        # TensorFlow Transform loads the text operations in case they are used. Code that does has loaded them by now.
        with _work_folder(pipeline) as work, hidden("tensorflow_text"):
            with pipeline, tft_beam.Context(temp_dir=work):
                rows = pipeline | beam.Create(files) | beam.FlatMap(read_columns, column_schema)
                dataset = (rows, source.Project(columns).TensorAdapterConfig())
                _ = dataset | tft_beam.AnalyzeDataset(preprocessing_fn) | tft_beam.WriteTransformFn(f"{work}/graph")
            download(f"{work}/graph", graph.uri)
        metadata_io.write_metadata(
            tft.DatasetMetadata(schema), os.path.join(graph.uri, tft.TFTransformOutput.RAW_METADATA_DIR)
        )
