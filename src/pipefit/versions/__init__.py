"""The serving directory: one numbered subdirectory for each pushed model, as TensorFlow Serving expects."""

from pipefit.versions.layout import (
    COMPLETE_MARKER,
    DESCRIPTION,
    ONNX_FILE,
    TRAINING_IMAGES_FILE,
    find_served_version,
    model_classes,
    newest_first,
    read_description,
)

__all__ = [
    "COMPLETE_MARKER",
    "DESCRIPTION",
    "ONNX_FILE",
    "TRAINING_IMAGES_FILE",
    "find_served_version",
    "model_classes",
    "newest_first",
    "read_description",
]
