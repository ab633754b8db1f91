"""Records which images a model trained on, and selects those on which two models can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipefit.detection.copies import find_copies
from pipefit.detection.fingerprints import read_fingerprints
from pipefit.records import RecordWriter, read_records
from pipefit.versions import TRAINING_IMAGES_FILE

# If exclusions leave fewer eval images than this, the test split's images join them.
MIN_EVAL_IMAGES = 30


@dataclass(frozen=True)
class HeldOutImages:
    files: list[str]
    """The eval split's own files if no image is excluded."""
    excluded_count: int = 0
    includes_test: bool = False
    is_unverified: bool = False
    """A model has no record of its training images."""


def record_training_images(model: Path, train_files: Sequence[str]) -> None:
    """Stores the fingerprints of the images in `train_files` with `model`. Records without images have none."""
    if len(fingerprints := read_fingerprints(train_files)):
        np.save(model / TRAINING_IMAGES_FILE, fingerprints)


def select_held_out_images(
    models: Sequence[Path], eval_files: list[str], test_files: list[str], scratch_directory: Path
) -> HeldOutImages:
    """The images of which none of `models` trained on a copy."""
    training_files = [file for model in models if (file := model / TRAINING_IMAGES_FILE).exists()]

    def find_held_out(files: list[str]) -> NDArray[np.bool_]:
        fingerprints = read_fingerprints(files)
        is_trained_on = np.zeros(len(fingerprints), bool)
        for file in training_files if len(fingerprints) else ():
            is_trained_on |= find_copies(fingerprints, np.load(file))
        return ~is_trained_on

    is_held_out = find_held_out(eval_files)
    is_unverified = len(is_held_out) > 0 and len(training_files) < len(models)
    if is_held_out.all():
        return HeldOutImages(eval_files, is_unverified=is_unverified)
    files, includes_test = eval_files, bool(test_files and is_held_out.sum() < MIN_EVAL_IMAGES)
    if includes_test:
        files, is_held_out = eval_files + test_files, np.concatenate([is_held_out, find_held_out(test_files)])
    subset_file = scratch_directory / "held_out.gz"
    with subset_file.open("wb") as stream, RecordWriter(stream, "gzip", level=0) as writer:
        for record, is_selected in zip((r for path in files for r in read_records(path)), is_held_out, strict=True):
            if is_selected:
                writer.write(record)
    subset_files = [str(subset_file)] if is_held_out.any() else []
    return HeldOutImages(subset_files, int((~is_held_out).sum()), includes_test, is_unverified)
