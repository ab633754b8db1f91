"""The work on one task: read, check, mend and route each record, and write it if that is wanted."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from pipefit.detection.classes import MAX_CLASSES, Classes, Label, Use
from pipefit.detection.convention import ENCODED, XMIN
from pipefit.detection.fingerprints import FINGERPRINT_BYTES, are_valid_jpegs, compute_fingerprint, hash_source_name
from pipefit.detection.image_identity import parse_source_name
from pipefit.detection.images import ImageError, check_decodes
from pipefit.detection.label_frame import UNKNOWN
from pipefit.detection.mending import BAD_IMAGE, Mender, is_detection
from pipefit.detection.object_limits import check_object_count, count_small_boxes
from pipefit.records.example import Example, values
from pipefit.records.findings import Findings, Kind, Place
from pipefit.records.layout import Layout
from pipefit.records.pieces import Extent, Piece, Task, open_pieces, read_piece
from pipefit.records.recognise import DAMAGED_FILE
from pipefit.records.shards import ShardWriter
from pipefit.records.tfrecord import DamagedFile

_NO_FINGERPRINT = bytes(FINGERPRINT_BYTES)

CORRUPT = Kind("Corrupt records", "They fail their checksum. Copy or write each file again.", fatal=True)
NOT_EXAMPLES = Kind("Records that are not a tf.train.Example", "Write each record as a serialised Example.", fatal=True)
SEQUENCES = Kind(
    "Records that are a tf.train.SequenceExample",
    "Read as an Example, each would lose its feature lists. Write Examples, or use TFX's own ImportExampleGen.",
    fatal=True,
)
NO_PARTITION = Kind(
    "Records that partition_feature_name cannot split", "Name a bytes or int64 feature that all have.", fatal=True
)
TOO_MANY_CLASSES = Kind("Too many classes", f"The limit is {MAX_CLASSES:,}. Check what the class features hold.", True)


@dataclass(frozen=True)
class Job:
    """What every task must agree on."""

    layout: Layout
    detection: bool = False
    classes: Classes = field(default_factory=Classes)
    examples: str = ""  # The folder to write to, if any.
    note_origins: bool = True
    decode: bool = False
    list_features: bool = False
    compute_fingerprints: bool = True
    generic_names: frozenset[int] = frozenset()  # Hashes of the source names that do not identify a photo.
    # Positions of records that are not written. If there are any, the tally's `records` and `uses` count only them.
    excluded: dict[Piece, frozenset[int]] = field(default_factory=dict)
    default_frame: str = UNKNOWN  # For rotated images that give no evidence of their own.


@dataclass
class Tally:
    """What tasks found. It holds a fingerprint for each image, and otherwise does not grow with the records."""

    findings: Findings = field(default_factory=Findings)
    extents: list[Extent] = field(default_factory=list)
    records: Counter[str] = field(default_factory=Counter)  # By split.
    boxes: int = 0
    uses: list[Use] = field(default_factory=list)
    detection_seen: bool = False
    digests: dict[str, list[str]] = field(default_factory=dict)  # A few by split, enough to fill an empty one.
    fingerprints: list[bytes] = field(default_factory=list)  # For each extent, those of its images in order.
    split_indices: list[list[int]] = field(default_factory=list)  # Likewise, as indices into `Layout.labels`.
    features: Counter[str] = field(default_factory=Counter)
    feature_kinds: dict[str, str] = field(default_factory=dict)
    frame_evidence: set[str | None] = field(default_factory=set)


def merged(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    uses: dict[tuple[Label, str], Use] = {}
    for tally in tallies:
        total.findings.merge(tally.findings)
        total.extents += tally.extents
        total.fingerprints += tally.fingerprints
        total.split_indices += tally.split_indices
        total.records.update(tally.records)
        total.features.update(tally.features)
        total.feature_kinds = tally.feature_kinds | total.feature_kinds
        total.boxes += tally.boxes
        total.frame_evidence |= tally.frame_evidence
        total.detection_seen |= tally.detection_seen
        for use in tally.uses:
            total_use = uses.setdefault((use.label, use.split), Use(use.label, use.split, use.first))
            total_use.boxes += use.boxes
            total_use.small_boxes += use.small_boxes
            total_use.small_side_sum += use.small_side_sum
        for split, digests in tally.digests.items():
            total.digests[split] = list(dict.fromkeys(total.digests.get(split, []) + digests))
    total.uses = list(uses.values())
    return total


def scan(task: Task, job: Job) -> Tally:
    scanner = _Scanner(job)
    with ExitStack() as stack:
        if job.examples:
            scanner.writer = stack.enter_context(ShardWriter(job.examples, task.number, images=job.detection))
        for piece, content in open_pieces(task.pieces):
            scanner.scan_piece(piece, content)
    scanner.tally.uses = list(scanner.uses.values())
    return scanner.tally


def begins_with_detection(piece: Piece) -> bool:
    try:
        return any(
            payload and is_detection(Example.FromString(payload)) for payload in islice(read_piece(Extent(piece)), 1)
        )
    except (DamagedFile, DecodeError):
        return False


class _Scanner:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.tally = Tally()
        self.writer: ShardWriter | None = None  # Dropped as soon as what it writes cannot be the final output.
        self.uses: dict[tuple[Label, str], Use] = {}

    def scan_piece(self, piece: Piece, content: bytes | None) -> None:
        extent = Extent(piece)
        fingerprints = bytearray()
        split_indices: list[int] = []
        split_names = list(self.job.layout.labels)
        for payload, example in self._examples(extent, content):
            if self.job.detection:
                split, fingerprint = self._take_image(payload, example, extent)
                unread_count = extent.records - len(split_indices)
                fingerprints += _NO_FINGERPRINT * unread_count + fingerprint
                split_indices += [0] * unread_count + [split_names.index(split)]
            else:
                self._take_other(payload, example, extent)
            del payload, example  # Or a large record would still be held while the next is read.
        self.tally.extents.append(extent)
        self.tally.fingerprints.append(bytes(fingerprints))
        self.tally.split_indices.append(split_indices)

    def _refuse(self, kind: Kind, place: Place, detail: str = "") -> None:
        self.tally.findings.add(kind, place, detail)
        self.writer = None

    def _examples(self, extent: Extent, content: bytes | None) -> Iterator[tuple[bytes, Any]]:
        try:
            for payload in read_piece(extent, content):
                if payload is None:
                    self._refuse(CORRUPT, _place(extent))
                    continue
                try:
                    example = Example.FromString(payload)
                except DecodeError:
                    self._refuse(NOT_EXAMPLES, _place(extent), f"it begins {payload[:16]!r}")
                    continue
                if unknown := UnknownFieldSet(example):
                    has_lists = (unknown[0].field_number, unknown[0].wire_type) == (2, 2)
                    self._refuse(SEQUENCES if has_lists else NOT_EXAMPLES, _place(extent))
                else:
                    yield payload, example
                del payload, example
        except DamagedFile as damage:
            self._refuse(DAMAGED_FILE, _place(extent), str(damage))

    def _take_other(self, payload: bytes, example: Any, extent: Extent) -> None:
        features = example.features.feature
        if XMIN in features:
            self.tally.detection_seen = True
            self.writer = None
        if self.job.list_features:
            self.tally.features.update(iter(features))
            if len(self.tally.features) > len(self.tally.feature_kinds):
                for key in self.tally.features.keys() - self.tally.feature_kinds.keys():
                    if key in features and (kind := features[key].WhichOneof("kind")):
                        self.tally.feature_kinds[key] = kind
        split = extent.piece.split or self._hashed_split(example, extent, b"", can_fill=True)
        self.tally.records[split] += 1
        if self.writer:
            self.writer.add(split, payload)

    def _take_image(self, payload: bytes, example: Any, extent: Extent) -> tuple[str, bytes]:
        """Returns the image's split and fingerprint."""
        self.tally.detection_seen = self.tally.detection_seen or is_detection(example)
        mender = Mender(example, _place(extent), self.tally.findings, self.job.default_frame)
        labels = mender.mend(self.job.classes, decode=False)
        split_key = _get_split_key(mender, self.job.generic_names)
        split = extent.piece.split or self._hashed_split(example, extent, split_key, can_fill=bool(labels))
        is_excluded = extent.records in self.job.excluded.get(extent.piece, ())
        self.tally.frame_evidence.add(mender.frame_evidence)
        if is_excluded or not self.job.excluded:
            self._count_image(example, mender, labels, split)
        if not mender.sound:
            self.writer = None
        if is_excluded or not mender.digest:
            return split, _NO_FINGERPRINT
        fingerprint = self._decode_image(example, mender)
        if self.writer:
            payload = example.SerializeToString(deterministic=True) if mender.changed else payload
            self.writer.add(split, payload, mender.place if self.job.note_origins else None, fingerprint)
        return split, fingerprint

    def _count_image(self, example: Any, mender: Mender, labels: list[Label], split: str) -> None:
        self.tally.records[split] += 1
        self.tally.boxes += mender.boxes_read
        for label in labels:
            if (label, split) not in self.uses:
                if len(self.uses) > MAX_CLASSES * len(self.job.layout.labels):
                    self._refuse(TOO_MANY_CLASSES, mender.place)
                    return
                self.uses[label, split] = Use(label, split, mender.place)
                name, class_id = self.job.classes.complete(label)
                self.writer = self.writer if name and class_id is not None else None
            self.uses[label, split].boxes += 1
        if mender.sound:
            check_object_count(len(labels), mender.place, self.tally.findings)
            count_small_boxes(example, [self.uses[label, split] for label in labels])

    def _decode_image(self, example: Any, mender: Mender) -> bytes:
        """Returns the fingerprint, and reports an image that does not decode if `job.decode` is set."""
        # A scan that has lost its writer is repeated, so its fingerprints would be discarded.
        is_needed = self.writer or (self.job.compute_fingerprints and not self.job.examples)
        fingerprint = compute_fingerprint(example, mender.digest) if is_needed else _NO_FINGERPRINT
        if self.job.decode and not are_valid_jpegs(fingerprint):
            try:
                check_decodes(values(example, ENCODED)[0])
            except ImageError as error:
                self._refuse(BAD_IMAGE, mender.place, f"the image {error}")
        return fingerprint

    def _hashed_split(self, example: Any, extent: Extent, digest: bytes, *, can_fill: bool) -> str:
        layout = self.job.layout
        if layout.partition_feature:
            feature = example.features.feature.get(layout.partition_feature)
            if feature is None or feature.WhichOneof("kind") not in ("bytes_list", "int64_list"):
                self._refuse(NO_PARTITION, _place(extent), f"it has no such {layout.partition_feature}")
            else:
                digest = hashlib.sha256(feature.SerializeToString(deterministic=True)).digest()
        digest = digest or hashlib.sha256(example.SerializeToString(deterministic=True)).digest()
        split = layout.split_of(digest)
        if can_fill:
            known = self.tally.digests.setdefault(split, [])
            if len(known) < len(layout.buckets) and digest.hex() not in known:
                known.append(digest.hex())
        return split


def _get_split_key(mender: Mender, generic_names: frozenset[int]) -> bytes:
    """Augmented copies of a photo share a source name, and copies with other metadata share a digest."""
    source = parse_source_name(mender.place.image)
    if source and hash_source_name(source.name) not in generic_names:
        return hashlib.sha256(source.name.encode()).digest()
    return mender.digest


def _place(extent: Extent) -> Place:
    return Place(extent.piece.file, extent.piece.start, extent.records)
