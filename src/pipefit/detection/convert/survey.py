"""The first pass: reads every annotation and image header, and learns what depends on the whole set."""

import marshal
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import chain
from typing import IO, NamedTuple

from pipefit.detection.convert import kinds
from pipefit.detection.convert.annotation import Annotation, Reader, Shape
from pipefit.detection.convert.exif import read_header
from pipefit.detection.convert.frames import Evidence, evidence_of
from pipefit.detection.convert.splitting import assign_splits
from pipefit.detection.convert.tree import Unreadable
from pipefit.detection.images import ImageError, ImageSize
from pipefit.detection.mending import BAD_IMAGE
from pipefit.detection.orientation import Header
from pipefit.records.findings import Findings, Place
from pipefit.records.splits import Split


class Item(NamedTuple):
    image: str
    split: str
    annotation: Annotation
    header: Header
    evidence: Evidence


class Survey:
    """Memory holds a few names per image. The boxes wait in `spool`, a temporary file."""

    def __init__(self, reader: Reader, renames: Mapping[str, str], spool: IO[bytes]) -> None:
        self.reader = reader
        self.findings = reader.findings
        self.evidence: set[Evidence] = set()
        self.spellings: set[str] = set()  # Of class names, before renaming.
        self.images_with_boxes = 0
        self.splits: dict[str, str] = {}
        self.renames = {tidy(old): tidy(new) for old, new in renames.items()}
        self._spool = spool
        self._sources: dict[str, str] = {}
        self._digests: dict[str, bytes] = {}
        self._declared: list[tuple[str, Split]] = []
        self._missing = Findings()

    def run(self, progress: Callable[[int, None], None]) -> None:
        counts: Counter[bool] = Counter()
        for annotation in self.reader.annotations():
            counts[annotation.image is None] += 1
            if annotation.image is None:
                self._missing.add(kinds.IMAGE_MISSING, annotation.place)
            else:
                self._add(annotation.image, annotation)
            progress(counts.total(), None)
        if counts[True] > counts[False]:  # Not a few deleted photos, but the wrong folder or half a download.
            self._missing.groups[kinds.IMAGE_MISSING.title].kind = kinds.MOST_IMAGES_MISSING
        self.findings.merge(self._missing)
        if not self.findings.fatal:  # An unreadable annotation would make its image look unlabelled.
            self._note_unlabelled()
        declared = chain(self._declared, self.reader.declared_splits())
        self.splits = assign_splits(self.reader.tree, self._sources, declared, self.findings)
        self._digests, self._declared, self._sources = {}, [], {}

    def class_name(self, written: str) -> str:
        name = tidy(written)
        return self.renames.get(name, name)

    def items(self) -> Iterator[Item]:
        self._spool.seek(0)
        while length := int.from_bytes(self._spool.read(8)):
            file, image, shapes, rest, (stored, upright, orientation), evidence = marshal.loads(
                self._spool.read(length)
            )
            if image in self.splits:
                annotation = Annotation(file, image, [Shape(*shape) for shape in shapes], *rest)
                header = Header(ImageSize(*stored), ImageSize(*upright), orientation)
                yield Item(image, self.splits[image], annotation, header, Evidence(*evidence))

    def _note_unlabelled(self) -> None:
        # Someone who names one annotation file does not expect it to cover the folders around it.
        folders = set(map(posixpath.dirname, self._sources if self.reader.chosen else self.reader.tree.images))
        for image in self.reader.tree.images:
            if image not in self._sources and posixpath.dirname(image) in folders:
                self.findings.add(kinds.NOT_LABELLED, Place(image))

    def _add(self, image: str, annotation: Annotation) -> None:
        if annotation.split:
            self._declared.append((image, annotation.split))
        self.spellings.update(shape.name for shape in annotation.shapes)
        shapes = [(self.class_name(name), *rest) for name, *rest in annotation.shapes]
        digest = blake2b(marshal.dumps(sorted(shapes), 2), digest_size=8).digest()
        if image in self._sources:
            kind = kinds.REPEATED if digest == self._digests[image] else kinds.CONFLICT
            self.findings.add(kind, Place(image), f"{self._sources[image]} and {annotation.file}")
            return
        self._sources[image], self._digests[image] = annotation.file, digest
        self.images_with_boxes += bool(shapes)
        try:
            header = read_header(self.reader.tree, image)
        except (ImageError, Unreadable) as error:
            self.findings.add(BAD_IMAGE, Place(image), image_fault(error))
            return
        evidence = evidence_of(annotation, header)
        self.evidence.add(evidence)
        rest = (annotation.image_name, annotation.size, annotation.in_fractions)
        facts = (tuple(header.stored), tuple(header.upright), header.orientation)
        entry = marshal.dumps((annotation.file, image, shapes, rest, facts, tuple(evidence)))
        self._spool.write(len(entry).to_bytes(8) + entry)


def image_fault(error: Exception) -> str:
    return f"the image {error}" if isinstance(error, ImageError) else str(error)


@lru_cache(4096)
def tidy(name: str) -> str:
    """One spelling for names that look the same: accents, kinds of space, and the spaces around them."""
    text = name.encode(errors="replace").decode().replace("\ufeff", "")
    return unicodedata.normalize("NFC", re.sub(r"\s", " ", text).strip())
