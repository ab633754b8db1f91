"""Finds copies and near-copies among fingerprints, in time that is nearly linear in their number."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pipefit.detection.fingerprints import (
    BIT_ORDER,
    BOX_SCALE,
    FINGERPRINT_DTYPE,
    FREQUENCY_COUNT,
    HAS_SEVERAL_BOXES,
    HAS_SIGNS,
    IS_TEXTURED,
    NAME_IS_COUNTER,
    FingerprintRows,
    Fingerprints,
    has_flag,
)

# Hamming distances between signs. Unrelated images differ in about 128 of the 256 bits.
_SAME_BOXES_DISTANCE = 32  # Re-encoding, resizing and brightening typically change under 10.
_OTHER_BOXES_DISTANCE = 12
_CROPPED_DISTANCE = 48
_SAME_SCENE_DISTANCE = 80
_TWIN_DISTANCE = 16  # Of the 64 lowest frequencies, in the best orientation. Unrelated images differ in about 26.
_COLOUR_TOLERANCE = (48, 16, 16)
_MIN_VISIBLE_BOX_SIDE = 0.05 * BOX_SCALE  # A smaller object can move without changing the signs.
_JITTER_TOLERANCE, _CROP_TOLERANCE = 0.01 * BOX_SCALE, 0.04 * BOX_SCALE
_SCENE_SAMPLE_SIZE, _MAX_SCENE_COUNT = 256, 4
_CLUSTER_SAMPLE_SIZE, _MAX_COPY_COUNT = 1024, 16
_MIN_TESTED_NAME_COUNT = 8  # With fewer names, the z-test misses real augmentations.
_MIN_EFFECT_SIZE, _MIN_Z_SCORE, _MIN_DISTANCE_DEVIATION = 0.75, 4, 2  # Augmented photos give effect sizes near 2.
_BAND_BITS, _NEIGHBOUR_COUNT = 24, 16
_BATCH_SIZE = 1 << 15
_Y_FREQUENCY, _X_FREQUENCY = np.divmod(BIT_ORDER, FREQUENCY_COUNT)
_TRANSPOSED_ORDER = np.argsort(BIT_ORDER)[_X_FREQUENCY * FREQUENCY_COUNT + _Y_FREQUENCY]
_MIRROR_MASKS = (np.packbits(_X_FREQUENCY % 2), np.packbits(_Y_FREQUENCY % 2))
_Indices = NDArray[np.intp]


def find_copies(fingerprints: Fingerprints, references: Fingerprints) -> NDArray[np.bool_]:
    """For each row of `fingerprints`, whether `references` has a copy or near-copy of its image."""
    return match_copies(fingerprints, references) >= 0


def match_copies(fingerprints: Fingerprints, references: Fingerprints) -> _Indices:
    """For each row of `fingerprints`, the index of a copy or near-copy in `references`, or -1."""
    rows, reference_rows = view_rows(fingerprints), view_rows(references)
    if not len(rows) or not len(reference_rows):
        return np.full(len(rows), -1)
    matches = _match_keys(rows["digest"], reference_rows["digest"])
    matches = np.where(matches >= 0, matches, _match_source_names(rows, reference_rows))
    is_unmatched = matches < 0
    _match_signs(rows, reference_rows, matches)
    similar = np.flatnonzero(is_unmatched & (matches >= 0))
    matches[similar[_is_in_cluster(rows, reference_rows, matches[similar])]] = -1
    return matches


def find_generic_names(rows: FingerprintRows) -> NDArray[np.uint64]:
    """The `source_name` values that too many distinct images share for them to be augmentations of one photo."""
    named = np.flatnonzero(rows["source_name"])
    named = named[np.unique(rows["digest"][named], return_index=True)[1]]
    named = named[np.argsort(rows["source_name"][named], kind="stable")]
    names, starts, counts = np.unique(rows["source_name"][named], return_index=True, return_counts=True)
    is_frequent = counts > _get_copy_limit(len(rows))
    starts = starts[is_frequent][:_BATCH_SIZE]
    if len(starts) and _are_pairs_related(rows[named[starts]], rows[named[starts + 1]], _MIN_Z_SCORE):
        return names[:0]
    return names[is_frequent]


def view_rows(fingerprints: Fingerprints) -> FingerprintRows:
    """The same memory as a one-dimensional array of `FINGERPRINT_DTYPE`."""
    return np.ascontiguousarray(fingerprints).reshape(-1).view(FINGERPRINT_DTYPE)


def _match_keys(keys: NDArray[np.uint64], reference_keys: NDArray[np.uint64]) -> _Indices:
    distinct, first_indices = np.unique(reference_keys, return_index=True)
    positions = np.searchsorted(distinct, keys).clip(max=len(distinct) - 1)
    return np.where((distinct[positions] == keys) & (keys != 0), first_indices[positions], -1)


def _match_source_names(rows: FingerprintRows, references: FingerprintRows) -> _Indices:
    """A name identifies a photo only in data where equal names go with similar images.

    A counter such as `0001` needs significant evidence. Other names are trusted if they match too few images to test.
    """
    matches = _match_keys(rows["source_name"], references["source_name"])
    if (matches >= 0).any():
        matches[np.isin(rows["source_name"], find_generic_names(np.concatenate([rows, references])))] = -1
    for is_counter in (False, True):
        named = np.flatnonzero((matches >= 0) & (has_flag(rows, NAME_IS_COUNTER) == is_counter))
        sample = named[np.unique(matches[named], return_index=True)[1]][:_BATCH_SIZE]
        is_rare = len(sample) < _MIN_TESTED_NAME_COUNT and len(named) <= max(3, len(rows) // 10)
        if not len(named) or (is_rare and not is_counter):
            continue
        if _are_pairs_related(rows[sample], references[matches[sample]], _MIN_Z_SCORE * is_counter):
            continue
        distances = _measure_coarse_distances(rows[named], references[matches[named]])
        is_twin = (distances <= _TWIN_DISTANCE) & (not is_counter)
        if is_twin.mean() < 0.5:  # In one scene, shuffled pairs are as similar as twins, and the test has no power.
            matches[named[~is_twin]] = -1
    return matches


def _are_pairs_related(rows: FingerprintRows, others: FingerprintRows, min_z_score: float) -> bool:
    """A z-test of the pairs against shuffled pairs."""
    paired, *shuffled = (_measure_coarse_distances(rows, np.roll(others, shift)) for shift in range(min(len(rows), 8)))
    if not shuffled:
        return False
    effect_size = (np.mean(shuffled) - paired.mean()) / max(float(np.std(shuffled)), _MIN_DISTANCE_DEVIATION)
    return bool(effect_size > max(_MIN_EFFECT_SIZE, min_z_score / np.sqrt(len(rows))))


def _measure_coarse_distances(rows: FingerprintRows, others: FingerprintRows) -> _Indices:
    """The distance of each pair in its best orientation, on the low frequencies that survive crops and rotations."""
    signs = np.array([oriented["signs"][:, :8] for oriented in _orient_rows(rows)])
    return _count_differing_bits(signs, others["signs"][:, :8]).min(axis=0)


def _get_copy_limit(image_count: int) -> int:
    """The most images, among `image_count`, that count as versions of one photo."""
    return min(max(image_count // 2, _MAX_SCENE_COUNT), _MAX_COPY_COUNT)


def _sample_rows(rows: FingerprintRows, references: FingerprintRows, sample_size: int) -> FingerprintRows:
    return np.concatenate([part[:: -(-len(part) // sample_size)] for part in (rows, references)])


def _is_in_cluster(rows: FingerprintRows, references: FingerprintRows, indices: _Indices) -> NDArray[np.bool_]:
    """For each of `indices` into `references`, whether too many images have its signs and boxes to be its copies.

    Parts in an inspection fixture differ only in details that the fingerprint does not hold.
    """
    sample = _sample_rows(rows, references, _CLUSTER_SAMPLE_SIZE)
    sample = sample[np.unique(sample["digest"], return_index=True)[1]]
    signs = np.ascontiguousarray(sample["signs"])
    distinct, inverse = np.unique(indices, return_inverse=True)
    counts = np.zeros(len(distinct), int)
    for position, reference in enumerate(references[distinct, None]):
        similar = sample[_count_differing_bits(signs, reference["signs"]) <= _SAME_SCENE_DISTANCE]
        counts[position] = _compare_boxes(similar, reference, _JITTER_TOLERANCE).sum()
    return counts[inverse] > _get_copy_limit(len(rows) + len(references))


def _match_signs(rows: FingerprintRows, references: FingerprintRows, matches: _Indices) -> None:
    """Fills in `matches`, by locality-sensitive hashing: a candidate pair has one band of `signs` in common.

    Images of one scene share bands. So a band is sorted by box position, and only the nearest entries are compared.
    """
    usable = np.flatnonzero(has_flag(references, HAS_SIGNS))
    if not len(usable):
        return
    scenes = _sample_rows(rows, references, _SCENE_SAMPLE_SIZE)["signs"]
    for band in range(FREQUENCY_COUNT**2 // _BAND_BITS):
        keys = _build_keys(references, band)[usable]
        order = np.argsort(keys)
        keys, order = keys[order], usable[order]
        neighbour_count = max(2, _NEIGHBOUR_COUNT >> band)  # In one scene, later bands repeat the same neighbours.
        unmatched = np.flatnonzero((matches < 0) & has_flag(rows, HAS_SIGNS))
        for start in range(0, len(unmatched), _BATCH_SIZE):
            batch = unmatched[start : start + _BATCH_SIZE]
            for orientation, oriented in enumerate(_orient_rows(rows[batch])):
                for indices, positions in _list_neighbours(_build_keys(oriented, band), keys, neighbour_count):
                    is_open = matches[batch[indices]] < 0
                    indices, candidates = indices[is_open], order[positions[is_open]]
                    is_copy = _compare_rows(oriented.take(indices), references.take(candidates), orientation, scenes)
                    matches[batch[indices[is_copy]]] = candidates[is_copy]


def _build_keys(rows: FingerprintRows, band: int) -> NDArray[np.uint64]:
    """The upper 32 bits hold the band, and the lower 32 the boxes' mean centre."""
    keys = np.zeros(len(rows), np.uint64)
    for column in range(band * _BAND_BITS // 8, (band + 1) * _BAND_BITS // 8):
        keys = keys << 8 | rows["signs"][:, column]
    return (keys << 16 | rows["boxes"][:, 0, 0]) << 16 | rows["boxes"][:, 0, 1]


def _list_neighbours(
    keys: NDArray[np.uint64], sorted_keys: NDArray[np.uint64], neighbour_count: int
) -> Iterator[tuple[_Indices, _Indices]]:
    """Yields indices into `keys`, each with a nearby position in `sorted_keys` that has the same band."""
    order = np.argsort(keys)  # Sorted queries make the binary search several times faster.
    insertion_points = np.searchsorted(sorted_keys, keys[order])
    for step, positions in ((1, insertion_points), (-1, insertion_points - 1)):
        indices = order
        for _ in range(neighbour_count):
            same_band = sorted_keys.take(positions, mode="clip") >> 32 == keys[indices] >> 32
            same_band &= (positions >= 0) & (positions < len(sorted_keys))
            indices, positions = indices[same_band], positions[same_band]
            if not len(indices):
                break
            yield indices, positions
            positions = positions + step


def _orient_rows(rows: FingerprintRows) -> Iterator[FingerprintRows]:
    """The fingerprints that the images would have under each of the eight flips and quarter turns, identity first."""
    transposed = rows.copy()
    transposed["signs"] = np.packbits(np.unpackbits(rows["signs"], axis=1).take(_TRANSPOSED_ORDER, axis=1), axis=1)
    transposed["boxes"], transposed["size"] = rows["boxes"][..., ::-1], rows["size"][:, ::-1]
    for oriented in (rows, transposed):
        has_boxes = oriented["boxes"][:, 1].any(axis=1)
        for axis in (0, 1, 0, 1):
            yield oriented
            oriented = oriented.view(np.uint8).copy().view(FINGERPRINT_DTYPE)
            oriented["signs"] ^= _MIRROR_MASKS[axis]
            oriented["boxes"][:, 0, axis] = (BOX_SCALE - oriented["boxes"][:, 0, axis]) * has_boxes


def _compare_rows(
    rows: FingerprintRows, others: FingerprintRows, orientation: int, scenes: NDArray[np.uint8]
) -> NDArray[np.bool_]:
    """Whether each pair is a near-copy: similar with the same boxes, or nearly equal and unlike all other images."""
    distances = _count_differing_bits(rows["signs"], others["signs"])
    is_textured = has_flag(rows, IS_TEXTURED) & has_flag(others, IS_TEXTURED)

    is_copy = (distances <= _SAME_BOXES_DISTANCE) & (rows["labels"] == others["labels"])
    if orientation:  # One object on a plain background is often the mirror image of another by coincidence.
        is_copy &= (is_textured & (distances <= _OTHER_BOXES_DISTANCE)) | has_flag(rows, HAS_SEVERAL_BOXES)
    similar = np.flatnonzero(is_copy)
    is_copy[similar] = _compare_objects(rows.take(similar), others.take(similar), orientation)

    similar = np.flatnonzero(~is_copy & is_textured & (distances <= _CROPPED_DISTANCE))
    if len(similar):
        edited = similar[_is_edited_copy(rows.take(similar), others.take(similar), distances[similar])]
        is_copy[_select_unique_scenes(others["signs"], edited, scenes)] = True
    return is_copy


def _is_edited_copy(rows: FingerprintRows, others: FingerprintRows, distances: _Indices) -> NDArray[np.bool_]:
    """Whether each pair differs only by new labels or a slight crop, provided that its scene is unique."""
    is_visible = np.minimum(rows["boxes"][:, 1], others["boxes"][:, 1]).mean(axis=1) >= _MIN_VISIBLE_BOX_SIDE
    is_relabelled = (distances <= _OTHER_BOXES_DISTANCE) & (
        is_visible | _compare_boxes(rows, others, _JITTER_TOLERANCE)
    )
    is_resized = (np.sort(rows["size"]) != np.sort(others["size"])).any(axis=1)  # A fixed camera's images are not.
    is_cropped = is_resized & (rows["labels"] == others["labels"]) & _compare_boxes(rows, others, _CROP_TOLERANCE)
    return is_relabelled | is_cropped


def _compare_boxes(
    rows: FingerprintRows, others: FingerprintRows, tolerance: float | NDArray[np.float64]
) -> NDArray[np.bool_]:
    return (np.abs(rows["boxes"].astype(np.int32) - others["boxes"]) <= tolerance).all(axis=(1, 2))


def _compare_objects(rows: FingerprintRows, others: FingerprintRows, orientation: int) -> NDArray[np.bool_]:
    """Resizing and flipping may round an edge to another pixel. Otherwise a copy's boxes do not move at all."""
    is_rounded = (rows["size"] != others["size"]).any(axis=1) | bool(orientation)
    tolerances = np.where(is_rounded, 1.25, 0.25)[:, None] * BOX_SCALE / np.minimum(rows["size"], others["size"]) + 1
    same_colour = np.abs(rows["colour"].astype(np.int16) - others["colour"]) <= _COLOUR_TOLERANCE
    return _compare_boxes(rows, others, tolerances[:, None]) & same_colour.all(axis=1)


def _select_unique_scenes(signs: NDArray[np.uint8], indices: _Indices, scenes: NDArray[np.uint8]) -> _Indices:
    """Those of `indices` whose signs resemble few of the sample `scenes`. A fixed camera's resemble many."""
    counts = np.zeros(len(indices), int)
    for start in range(0, len(scenes) if len(indices) else 0, 8):
        distances = _count_differing_bits(signs[indices, None], scenes[start : start + 8])
        counts += (distances <= _SAME_SCENE_DISTANCE).sum(axis=1)
        indices, counts = indices[counts <= _MAX_SCENE_COUNT], counts[counts <= _MAX_SCENE_COUNT]
        if not len(indices):
            break
    return indices


def _count_differing_bits(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.intp]:
    counts = np.bitwise_count(first.view(np.uint64) ^ second.view(np.uint64))
    return counts @ np.ones(counts.shape[-1], np.intp)  # Several times faster than `sum` over so short an axis.
