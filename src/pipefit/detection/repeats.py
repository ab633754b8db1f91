"""Finds training images that are copies of held-out images, and images that occur more than once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pipefit.detection.convention import image_name
from pipefit.detection.copies import find_generic_names, match_copies, view_rows
from pipefit.detection.fingerprints import FINGERPRINT_BYTES, Fingerprints
from pipefit.detection.scan import Tally
from pipefit.records.example import Example
from pipefit.records.findings import SHOWN_WARNINGS, Findings, Kind, Place, Places
from pipefit.records.pieces import Extent, Piece, read_piece
from pipefit.records.splits import role_of

MIN_REMAINING_FRACTION = 0.25

EXCLUDED_COPIES = Kind(
    "Training images that are copies or near-copies of held-out images", "They were excluded from training."
)
TOO_MANY_COPIES = Kind(
    EXCLUDED_COPIES.title,
    f"Excluding them would leave under {MIN_REMAINING_FRACTION:.0%} of the distinct training images. The splits hold "
    "the same photos, or adjacent frames of one video. Put each video, scene or day wholly in train or in val.",
    fatal=True,
)
SHARED = Kind("Images that are in more than one split", "Their scores are not independent. Keep each in one split.")
REPEATED = Kind("Images that occur more than once in a split", "Look for a copied file, unless this is meant.")

Pairs = NDArray[np.intp]  # Each row holds the index of a record to report, and the index of its copy.


def find_leaks(fingerprints: Fingerprints, is_training: NDArray[np.bool_]) -> tuple[Pairs, Kind]:
    """The training records that have a held-out copy, and the finding: fatal if too few records would remain."""
    training, held_out = np.flatnonzero(is_training), np.flatnonzero(~is_training)
    matches = match_copies(fingerprints[training], fingerprints[held_out])
    digests = view_rows(fingerprints)["digest"][training]
    is_depleted = len(np.unique(digests[matches < 0])) < MIN_REMAINING_FRACTION * len(np.unique(digests))
    pairs = np.stack([training[matches >= 0], held_out[matches[matches >= 0]]], axis=1)
    return pairs, TOO_MANY_COPIES if is_depleted else EXCLUDED_COPIES


def list_generic_names(tally: Tally) -> frozenset[int]:
    """The value for `Job.generic_names`. Empty if the scan skipped any fingerprint, since it is then repeated."""
    rows = view_rows(np.frombuffer(b"".join(tally.fingerprints), np.uint8))
    return frozenset(find_generic_names(rows).tolist() if rows["digest"].all() else ())


class RecordIndex:
    """Numbers the records of a scan in reading order."""

    def __init__(self, tally: Tally, split_labels: dict[str, str], places: Places) -> None:
        self._extents, self._places = tally.extents, places
        self._fingerprints = np.frombuffer(b"".join(tally.fingerprints), np.uint8).reshape(-1, FINGERPRINT_BYTES)
        self._starts = np.cumsum([0, *(len(part) // FINGERPRINT_BYTES for part in tally.fingerprints)])
        self._splits = np.array([split for part in tally.split_indices for split in part], np.int32)
        self._split_labels = list(split_labels.values())
        self._is_training = np.array([role_of(name) == "train" for name in split_labels])[self._splits]

    def report_copies(self, findings: Findings) -> dict[Piece, frozenset[int]]:
        """Adds the findings, and returns the positions of the records to exclude from each piece."""
        leaks, kind = find_leaks(self._fingerprints, self._is_training)
        self._report_pairs(kind, leaks, findings)

        digests = view_rows(self._fingerprints)["digest"]
        kept = np.setdiff1d(np.flatnonzero(digests), leaks[:, 0])
        order = kept[np.argsort(digests[kept], kind="stable")]
        repeats = np.stack([order[1:], order[:-1]], axis=1)[digests[order[1:]] == digests[order[:-1]]]
        crosses = self._splits[repeats[:, 0]] != self._splits[repeats[:, 1]]
        self._report_pairs(SHARED, repeats[crosses], findings)
        self._report_pairs(REPEATED, repeats[~crosses], findings)
        return {piece: frozenset(indices.keys()) for piece, indices in self._group_by_piece(leaks[:, 0]).items()}

    def _report_pairs(self, kind: Kind, pairs: Pairs, findings: Findings) -> None:
        shown = pairs[np.argsort(pairs[:, 0])[:SHOWN_WARNINGS]].tolist()
        named = self._read_places([index for pair in shown for index in pair])
        for number, (index, copy_index) in enumerate(shown, 1):
            split = "" if kind is REPEATED else f"{self._split_labels[self._splits[copy_index]]}, as "
            detail = f"also in {split}{self._places.describe(named[copy_index])}"
            findings.add(kind, named[index], detail, 1 if number < len(shown) else len(pairs) - number + 1)

    def _group_by_piece(self, indices: Iterable[int]) -> dict[Piece, dict[int, int]]:
        """For each piece, the index at each position."""
        grouped: dict[Piece, dict[int, int]] = defaultdict(dict)
        for index in indices:
            owner = int(self._starts.searchsorted(index, side="right")) - 1
            grouped[self._extents[owner].piece][int(index - self._starts[owner])] = int(index)
        return grouped

    def _read_places(self, indices: Sequence[int]) -> dict[int, Place]:
        """Reads a few records again for their image's name, which would be too much to keep for all of them."""
        named = {}
        for piece, by_position in self._group_by_piece(indices).items():
            for position, payload in enumerate(islice(read_piece(Extent(piece)), max(by_position) + 1)):
                if position in by_position:
                    name = image_name(Example.FromString(payload))
                    named[by_position[position]] = Place(piece.file, piece.start, position, name)
        return named
