"""Disables the augmentations that would invalidate a data set's labels.

Each augmentation is simulated on descriptors of the labelled objects. It is unsafe if a linear classifier can separate
two classes without it and cannot with it. Mirroring must also be shown to be safe, since it changes shapes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipefit.detection.descriptors import Descriptors, Floats, describe_objects
from pipefit.detection.metrics import Objects

# Standard deviations of noise that hides differences too small for a detector, such as rasterization artifacts.
EDGE_NOISE, COLOR_NOISE, CENTER_NOISE, LOG_SIZE_NOISE = 0.015, 4.0, 0.01, 0.015
# Contrast and brightness both change an object's intensity, so they are enabled or disabled together.
FIELD_GROUPS = (("mirror",), ("zoom",), ("stretch",), ("shift",), ("contrast", "brightness"), ("tint",))
FOLD_COUNT = 4
COPY_COUNT = 4  # Augmented copies of each object.
MIN_IMAGES_PER_CLASS = 8
MAX_ORIENTATION_AGREEMENT = 0.8  # It is 0.5 for a class that occurs equally in both orientations.
MAX_BASELINE_CONFUSION = 0.2  # Two classes with a higher error rate count as inseparable.
MAX_CONFUSION_INCREASE = 0.08
MIN_Z_SCORE = 3  # The significance that disables a change. Mirroring is disabled without it.


@dataclass(frozen=True)
class Augmentation:
    """The maximum of each random change. The defaults change nothing."""

    mirror: bool = False
    """Left to right, for half of the images."""
    zoom: float = 1.0
    """A factor on the image's size."""
    stretch: float = 1.0
    """A factor on the width, and its inverse on the height."""
    shift: float = 0.0
    """A fraction of the image's side."""
    contrast: float = 1.0
    """A gain on all channels, about mid-gray."""
    brightness: float = 0.0
    """An offset on values of 0 to 255."""
    tint: float = 1.0
    """A gain on each channel separately."""


class AugmentationChoice(NamedTuple):
    limits: Augmentation
    disabled: dict[str, str]
    """The reason for each requested change that was disabled."""

    def describe(self) -> str:
        names = [field.name for field in fields(self.limits) if getattr(self.limits, field.name) != field.default]
        enabled = ", ".join(names) or "none"
        return " ".join([f"Augmentation: {enabled}.", *(f"No {name}: {why}." for name, why in self.disabled.items())])


def choose_augmentation(
    requested: Augmentation, images: Iterable[tuple[ArrayLike, Objects]], class_names: Sequence[str]
) -> AugmentationChoice:
    """Returns the safe part of `requested`. `images` has the model's input pixels, as RGB values of 0 to 255."""
    objects = describe_objects(images)
    image_counts = Counter(name for name, _ in set(zip(objects.class_names, objects.image_indices, strict=True)))
    names = sorted(name for name, count in image_counts.items() if count >= MIN_IMAGES_PER_CLASS)
    objects = objects.select(np.isin(objects.class_names, names))
    labels = np.unique(objects.class_names, return_inverse=True)[1]
    baseline = _measure_confusion(objects, labels, Augmentation())
    pair_sizes = np.minimum.outer(np.bincount(labels), np.bincount(labels))
    limits, disabled = Augmentation(), {}
    for group in FIELD_GROUPS:  # Cumulative: two changes can be unsafe only in combination.
        candidate = replace(limits, **{name: getattr(requested, name) for name in group})
        if candidate == limits:
            continue
        change_name = " or ".join(group)
        if change_name == "mirror" and (reason := _find_mirroring_risk(objects, names, class_names, baseline)):
            disabled[change_name] = reason
            continue
        confusion = _measure_confusion(objects, labels, candidate)
        standard_error = np.sqrt((confusion + baseline) / (2 * pair_sizes))
        z_score = 0 if change_name == "mirror" else MIN_Z_SCORE
        tolerance = np.maximum(MAX_CONFUSION_INCREASE, z_score * standard_error)
        excess = np.where(baseline <= MAX_BASELINE_CONFUSION, confusion - baseline - tolerance, 0)
        if (excess > 0).any():
            disabled[change_name] = f"it would confuse {_format_worst_pair(excess, names)}"
        else:
            limits = candidate
    return AugmentationChoice(limits, disabled)


def _format_worst_pair(scores: Floats, names: list[str]) -> str:
    first, second = divmod(int(scores.argmax()), len(names))
    return f"the classes {names[first]!r} and {names[second]!r}"


def _find_mirroring_risk(
    objects: Descriptors, names: list[str], class_names: Sequence[str], confusion: Floats
) -> str | None:
    """`names` are the classes in `objects`, in the order of `confusion`. `class_names` are all classes."""
    if rare_names := sorted(set(class_names) - set(names)):
        return f"the class {rare_names[0]!r} is in fewer than {MIN_IMAGES_PER_CLASS} sampled images, too few to check"
    noisy = _add_noise(objects, np.random.default_rng(0))
    for name in names:
        if _measure_orientation_agreement(noisy.select(noisy.class_names == name)) > MAX_ORIENTATION_AGREEMENT:
            return f"objects of the class {name!r} mostly have one orientation, or are on one side of the image"
    if (confusion > MAX_BASELINE_CONFUSION).any():
        return f"the check cannot rule out that {_format_worst_pair(confusion, names)} differ by orientation"
    return None


def _measure_orientation_agreement(objects: Descriptors) -> float:
    """Returns the fraction of objects that resemble those of other images more than their mirror images."""
    mirrored, agreements = objects.mirror(), []
    is_other_image = objects.image_indices[:, None] != objects.image_indices
    for field_name in ("edges", "colors", "centers"):
        original, flipped = (getattr(each, field_name).reshape(len(is_other_image), -1) for each in (objects, mirrored))
        squared_norms = np.square(original).sum(axis=1)
        # Squared distances, less a constant for each row.
        to_original, to_flipped = (squared_norms - 2 * original @ each.T for each in (original, flipped))
        for reduce, initial in ((np.sum, 0), (np.min, np.inf)):  # By the class mean, and by the nearest neighbor.
            same, opposite = (
                reduce(each, 1, where=is_other_image, initial=initial) for each in (to_original, to_flipped)
            )
            agreements.append(float(np.mean(same < opposite)))
    return max(agreements)


def _add_noise(objects: Descriptors, rng: np.random.Generator) -> Descriptors:
    return objects._replace(
        edges=rng.normal(objects.edges, EDGE_NOISE),
        colors=rng.normal(objects.colors, COLOR_NOISE),
        centers=rng.normal(objects.centers, CENTER_NOISE),
        log_sizes=rng.normal(objects.log_sizes, LOG_SIZE_NOISE),
    )


def _simulate_augmentation(objects: Descriptors, limits: Augmentation, rng: np.random.Generator) -> Floats:
    """Returns one feature vector per object."""
    count = len(objects.edges)
    zoom, stretch, shift, mirror, contrast, brightness, tint = np.split(
        rng.uniform(-1, 1, (count, 10)), [1, 2, 4, 5, 6, 7], axis=1
    )
    is_mirrored = (mirror[:, 0] > 0) & limits.mirror
    changed = Descriptors._make(field.copy() for field in objects)
    for field, mirrored_field in zip(changed, objects.mirror(), strict=True):
        field[is_mirrored] = mirrored_field[is_mirrored]
    extent = limits.zoom**zoom * limits.stretch ** (stretch * [1, -1])
    gain = limits.contrast**contrast * limits.tint**tint
    offset = 127.5 * (1 - gain) + limits.brightness * brightness
    changed = changed._replace(
        colors=np.clip(changed.colors * gain[:, None, None] + offset[:, None, None], 0, 255),
        centers=(changed.centers - limits.shift * shift) / extent,
        log_sizes=changed.log_sizes - np.log(extent),
    )
    edges, colors, centers, log_sizes, *_ = _add_noise(changed, rng)
    log_area_and_aspect = log_sizes @ [[1, 1], [1, -1]]
    return np.hstack([edges.reshape(count, -1), colors.reshape(count, -1), centers, log_area_and_aspect])


def _measure_confusion(objects: Descriptors, labels: NDArray[np.integer], limits: Augmentation) -> Floats:
    """Returns the balanced error rate for each pair of classes, by cross-validated linear discriminant analysis."""
    rng, class_count = np.random.default_rng(0), len(set(labels))
    if class_count < 2:
        return np.zeros((class_count, class_count))
    features = np.vstack([_simulate_augmentation(objects, limits, rng) for _ in range(COPY_COUNT)])
    labels, folds = np.tile(labels, COPY_COUNT), np.tile(objects.image_indices % FOLD_COUNT, COPY_COUNT)
    errors = np.zeros((class_count, class_count))
    for fold in range(FOLD_COUNT):
        is_test = folds == fold
        if not is_test.all():
            weights, biases = _fit_discriminant(features[~is_test], labels[~is_test], class_count)
            scores = features[is_test] @ weights + biases
            np.add.at(errors, labels[is_test], scores > np.take_along_axis(scores, labels[is_test, None], axis=1))
    rates = errors / np.bincount(labels)[:, None]
    return (rates + rates.T) / 2


def _fit_discriminant(features: Floats, labels: NDArray[np.integer], class_count: int) -> tuple[Floats, Floats]:
    means = np.zeros((class_count, features.shape[1]))
    np.add.at(means, labels, features)
    means /= np.bincount(labels, minlength=class_count).clip(1)[:, None]
    covariance = np.cov(features - means[labels], rowvar=False)
    shrinkage = features.shape[1] * COPY_COUNT / len(features)  # Few objects cannot determine the covariance.
    weights = np.linalg.solve(covariance + shrinkage * np.diag(covariance.diagonal()), means.T)
    return weights, -np.sum(means.T * weights, axis=0) / 2
