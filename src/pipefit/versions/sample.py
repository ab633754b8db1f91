"""Recognises a model of the bundled sample, which is a placeholder until the user trains a real one."""

from collections.abc import Mapping
from typing import Any

# The box and image counts of each class in data/sample/eval.tfrecord. Every release records them in a model's
# metrics, so they identify the sample wherever a project keeps it, and never other data at the same path.
SAMPLE_COUNTS = {"circle": (82, 63), "rectangle": (83, 57), "triangle": (79, 52)}


def is_sample_evaluation(metrics: Mapping[str, Any] | None) -> bool:
    """Whether `metrics` were measured on the sample's eval split."""
    classes = (metrics or {}).get("classes")
    if not isinstance(classes, dict) or not all(isinstance(row, dict) for row in classes.values()):
        return False
    return {name: (row.get("boxes"), row.get("images")) for name, row in classes.items()} == SAMPLE_COUNTS
