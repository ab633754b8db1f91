"""What the Beam steps made, in a form in which the results of two runners can be compared."""

from pathlib import Path

import pytest
from google.protobuf import json_format
from tensorflow_metadata.proto.v0 import statistics_pb2

from pipefit.records import read_records
from pipefit.steps.outside_files import file_digest


def _files(folder):
    return {str(file.relative_to(folder)): file for file in sorted(Path(folder).rglob("*")) if file.is_file()}


def _leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def _statistics(file):
    (dataset,) = statistics_pb2.DatasetFeatureStatisticsList.FromString(file.read_bytes()).datasets
    features = {feature.path.step[0]: json_format.MessageToDict(feature) for feature in dataset.features}
    return dict(_leaves({"count": dataset.num_examples, **features}))


def _roughly(leaf):
    path, value = leaf
    return path, pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


def assert_same_results(ours, theirs):
    """Each maps output names to folders. Sums may differ in their last digits, since their order does."""
    assert ours.keys() == theirs.keys()
    for key in ours:
        one, other = _files(ours[key]), _files(theirs[key])
        assert one and one.keys() == other.keys(), key
        for name in one:
            if key == "statistics":
                assert _statistics(one[name]) == dict(map(_roughly, _statistics(other[name]).items())), name
            elif key != "transform_graph":  # A graph holds the paths of temporary files.
                assert file_digest(one[name]) == file_digest(other[name]), name
    if "transform_graph" in ours:
        assert vocabulary(ours) == vocabulary(theirs)


def vocabulary(folders):
    return list(read_records(Path(folders["transform_graph"], "transform_fn/assets/classes.tfrecord.gz")))
