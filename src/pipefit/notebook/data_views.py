"""Reads examples, statistics and anomalies from their artifacts, without TensorFlow."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipefit.detection.convention import LabelledImage
from pipefit.detection.details import Picture
from pipefit.detection.images import ImageError
from pipefit.errors import UserError, needing_extra
from pipefit.records.streams import sample
from pipefit.serving.pictures import mark, picture_of

MOST_PICTURES = 200
COMMON_VALUES = 5


@dataclass(frozen=True)
class FeatureRow:
    """One feature in one split."""

    split: str
    present: float
    """The share of the records that have it."""
    values: int
    figures: dict[str, float] = field(default_factory=dict)
    histogram: list[float] = field(default_factory=list)
    common: list[tuple[str, int]] = field(default_factory=list)


def labelled_pictures(folder: Path, count: int) -> tuple[list[Picture], list[str]]:
    """Also gives a line for each image that does not decode, which only ExampleValidator would have refused."""
    if not 1 <= count <= MOST_PICTURES:
        raise UserError(f"A cell can show from 1 to {MOST_PICTURES} images, and not {count}.")
    pictures, problems = [], []
    for image in map(LabelledImage.parse, sample(sorted(map(str, folder.iterdir())), count)):
        marks = [mark("labelled", name, box) for name, box in zip(image.class_names, image.boxes, strict=True)]
        try:
            pictures.append(picture_of(image.encoded, image.filename, marks))
        except ImageError as error:
            problems.append(f"The image {image.filename} {error}.")
    return pictures, problems


def feature_statistics(folders: Mapping[str, Path]) -> dict[str, list[FeatureRow]]:
    with needing_extra("pipeline"):
        from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

    rows = defaultdict(list)
    for split, folder in folders.items():
        for dataset in DatasetFeatureStatisticsList.FromString((folder / "FeatureStats.pb").read_bytes()).datasets[:1]:
            for feature in filter(lambda each: each.WhichOneof("stats"), dataset.features):
                rows[".".join(feature.path.step) or feature.name].append(_row(split, feature, dataset.num_examples))
    return dict(sorted(rows.items()))


def _row(split: str, feature: Any, records: int) -> FeatureRow:
    kind = feature.WhichOneof("stats")
    stats = getattr(feature, kind)
    counts = split, stats.common_stats.num_non_missing / max(records, 1), stats.common_stats.tot_num_values
    if kind == "num_stats" and stats.common_stats.tot_num_values:
        even: Any = next((each.buckets for each in stats.histograms if each.type == each.STANDARD), [])
        figures = {"min": stats.min, "mean": stats.mean, "max": stats.max}
        return FeatureRow(*counts, figures, [bucket.sample_count for bucket in even if stats.min < stats.max])
    if kind == "string_stats" and stats.unique:
        common = [(each.value, round(each.frequency)) for each in stats.top_values if each.frequency > 1]
        return FeatureRow(*counts, {"different": stats.unique}, common=common[:COMMON_VALUES])
    if kind in ("string_stats", "bytes_stats"):
        return FeatureRow(*counts, {"mean bytes": stats.avg_length if kind == "string_stats" else stats.avg_num_bytes})
    return FeatureRow(*counts)


def anomalies(folders: Mapping[str, Path]) -> list[tuple[str, str, str]]:
    """The split, the feature and the description of each."""
    with needing_extra("pipeline"):
        from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies

    rows = []
    for split, folder in folders.items():
        found = Anomalies.FromString((folder / "SchemaDiff.pb").read_bytes())
        rows += [(split, name, anomaly.description) for name, anomaly in sorted(found.anomaly_info.items())]
        if found.HasField("dataset_anomaly_info"):
            rows.append((split, "the whole split", found.dataset_anomaly_info.description))
    return rows
