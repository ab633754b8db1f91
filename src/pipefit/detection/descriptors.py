"""Small numeric descriptions of labelled objects: edges, colors and geometry."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from pipefit.detection.metrics import Objects

CROP_SIZE = 32
CROP_MARGIN = 1 / 6  # Context on each side, as a fraction of the box's side.
GRID_SIZE = 4
ORIENTATION_COUNT = 8
MAX_OBJECTS = 4000
MAX_OBJECTS_PER_CLASS = 200
MAX_OBJECTS_PER_CLASS_AND_IMAGE = 4

Floats = NDArray[np.floating]


class Descriptors(NamedTuple):
    """One row per object."""

    edges: Floats
    """Histograms of gradient orientation with unit norm, shape (objects, GRID_SIZE, GRID_SIZE, ORIENTATION_COUNT)."""
    colors: Floats
    """Mean RGB values of 0 to 255, shape (objects, GRID_SIZE, GRID_SIZE, 3)."""
    centers: Floats
    """x and y relative to the image's center, as fractions of the image."""
    log_sizes: Floats
    """The logarithms of width and height."""
    class_names: NDArray[np.object_]
    image_indices: NDArray[np.integer]

    def select(self, mask: NDArray[np.bool_]) -> "Descriptors":
        return Descriptors._make(field[mask] for field in self)

    def mirror(self) -> "Descriptors":
        """Returns the descriptors of the horizontally mirrored images."""
        return self._replace(
            edges=self.edges[:, :, ::-1, ::-1], colors=self.colors[:, :, ::-1], centers=self.centers * [-1, 1]
        )


def describe_objects(images: Iterable[tuple[ArrayLike, Objects]]) -> Descriptors:
    """Describes up to MAX_OBJECTS objects, holding one image at a time."""
    rows: list[tuple[object, ...]] = []
    class_counts: Counter[str] = Counter()
    for image_index, (pixels, objects) in enumerate(images):
        image = Image.fromarray(np.asarray(pixels).round().astype(np.uint8))
        initial_counts = class_counts.copy()
        for box, name, is_crowd in zip(np.asarray(objects.boxes), objects.class_names, objects.crowds(), strict=True):
            center, size = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
            limit = min(MAX_OBJECTS_PER_CLASS, initial_counts[name] + MAX_OBJECTS_PER_CLASS_AND_IMAGE)
            if is_crowd or size.min() <= 0 or class_counts[name] >= limit or len(rows) >= MAX_OBJECTS:
                continue
            class_counts[name] += 1
            crop = _crop_object(image, center, size)
            rows.append((_compute_edges(crop), _pool_cells(crop), center - 0.5, np.log(size), name, image_index))
    edges, colors, centers, log_sizes, names, image_indices = zip(*rows, strict=True) if rows else [()] * 6
    return Descriptors(
        np.reshape(edges, (-1, GRID_SIZE, GRID_SIZE, ORIENTATION_COUNT)),
        np.reshape(colors, (-1, GRID_SIZE, GRID_SIZE, 3)),
        np.reshape(centers, (-1, 2)),
        np.reshape(log_sizes, (-1, 2)),
        np.array(names, object),
        np.array(image_indices, int),
    )


def _crop_object(image: Image.Image, center: Floats, size: Floats) -> Floats:
    extent = size * (0.5 + CROP_MARGIN)
    region = np.clip([center - extent, center + extent], 0, 1) * image.size
    return np.asarray(image.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BILINEAR, tuple(region.flat)), float)


def _pool_cells(values: Floats) -> Floats:
    cell_size = CROP_SIZE // GRID_SIZE
    return values.reshape(GRID_SIZE, cell_size, GRID_SIZE, cell_size, -1).mean(axis=(1, 3))


def _compute_edges(crop: Floats) -> Floats:
    # The orientations are symmetric about a right angle, so mirroring reverses their order.
    angles = (np.arange(ORIENTATION_COUNT) + 0.5) * np.pi / ORIENTATION_COUNT
    gradients = np.stack([np.gradient(crop, axis=1), np.gradient(crop, axis=0)], axis=-1)
    energy = np.square(gradients @ [np.cos(angles), np.sin(angles)]).sum(axis=2)
    histograms = np.sqrt(_pool_cells(energy))
    return histograms / (np.linalg.norm(histograms) + 1e-6)
