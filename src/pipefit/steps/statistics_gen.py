"""StatisticsGen's executor: TFDV's own generators, fed batches that are bounded in bytes."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
import tensorflow_data_validation as tfdv
from tensorflow_data_validation.statistics import stats_impl
from tensorflow_metadata.proto.v0 import schema_pb2, statistics_pb2
from tfx.types import artifact_utils
from tfx.utils import io_utils
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

from pipefit.detection.convention import ENCODED
from pipefit.errors import UserError
from pipefit.records import read_records
from pipefit.records.streams import batches
from pipefit.steps.beam import BeamExecutor
from pipefit.steps.examples import split_files, split_names
from pipefit.steps.execute import Artifacts

FILE_NAME = "FeatureStats.pb"
IMAGE_FEATURES = (ENCODED, "image/object/mask")
MOST_BATCH_RECORDS = 10_000


def read_statistics(artifact: Any) -> dict[str, statistics_pb2.DatasetFeatureStatisticsList]:
    """By split. Stock StatisticsGen writes the same files."""
    splits = split_names([artifact])
    paths = {split: Path(artifact_utils.get_split_uri([artifact], split), FILE_NAME) for split in splits}
    return {
        split: statistics_pb2.DatasetFeatureStatisticsList.FromString(paths[split].read_bytes()) for split in splits
    }


def read_batches(shard: tuple[str, str]) -> Iterator[tuple[str, list[bytes]]]:
    """Their size suits any grant and does not follow it, because TFDV's estimates depend on where batches end."""
    split, file = shard
    return ((split, batch) for batch in batches(read_records(file), MOST_BATCH_RECORDS))


def generators() -> list[Any]:
    # Of a feature with an image domain TFDV takes sizes and counts, and never reads the bytes as text.
    images = [schema_pb2.Feature(name=name, type=schema_pb2.BYTES, image_domain={}) for name in IMAGE_FEATURES]
    return stats_impl.get_generators(tfdv.StatsOptions(schema=schema_pb2.Schema(feature=images)), in_memory=True)


class Statistics(beam.CombineFn):
    """TFDV's own transform spreads each split over 128 accumulators, and each holds on to batches."""

    def setup(self) -> None:
        self._generators = generators()
        for generator in self._generators:
            generator.setup()

    def create_accumulator(self) -> list[Any]:
        return [generator.create_accumulator() for generator in self._generators]

    def add_input(self, partials: list[Any], payloads: list[bytes]) -> list[Any]:
        try:
            columns = ExamplesToRecordBatchDecoder().DecodeBatch(payloads)
            return [each.add_input(partial, columns) for each, partial in zip(self._generators, partials, strict=True)]
        except (RuntimeError, TypeError) as error:
            raise UserError(f"The records do not agree on a feature's type: {error}") from None

    def merge_accumulators(self, accumulators: Iterable[list[Any]]) -> list[Any]:
        by_generator = zip(*accumulators, strict=True)
        return [each.merge_accumulators(parts) for each, parts in zip(self._generators, by_generator, strict=True)]

    def extract_output(self, partials: list[Any]) -> bytes:
        return stats_impl.extract_statistics_output(partials, self._generators).SerializeToString(deterministic=True)


def write(result: tuple[str, bytes], paths: dict[str, str]) -> None:
    io_utils.write_bytes_file(paths[result[0]], result[1])


class Executor(BeamExecutor):
    def Do(self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: dict[str, Any]) -> None:
        (examples,), (statistics,) = input_dict["examples"], output_dict["statistics"]
        statistics.split_names, statistics.span = examples.split_names, examples.span
        splits = split_names([examples])
        shards = [(split, file) for split in splits for file in split_files([examples], split)]
        paths = {split: f"{artifact_utils.get_split_uri([statistics], split)}/{FILE_NAME}" for split in splits}
        with self._make_beam_pipeline() as pipeline:
            _ = (
                pipeline
                | beam.Create(shards)
                | beam.FlatMap(read_batches)
                | beam.CombinePerKey(Statistics())
                | beam.Map(write, paths)
            )
