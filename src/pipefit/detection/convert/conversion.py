"""Converts a labelled folder: picks its format, surveys it, then writes it."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from pipefit.detection.classes import folded
from pipefit.detection.convention import LabelledImage
from pipefit.detection.convert import kinds
from pipefit.detection.convert.annotation import Reader
from pipefit.detection.convert.coco import CocoReader
from pipefit.detection.convert.encode import Encoded, Encoder
from pipefit.detection.convert.frames import RESHAPED, Size
from pipefit.detection.convert.output import LABEL_MAP, Shards, staged
from pipefit.detection.convert.records import convert_records
from pipefit.detection.convert.report import ConversionReport, Progress
from pipefit.detection.convert.survey import Item, Survey, tidy
from pipefit.detection.convert.tree import Tree
from pipefit.detection.convert.voc import VocReader
from pipefit.detection.convert.yolo import YoloReader
from pipefit.detection.convert.yolo_config import is_names_file
from pipefit.detection.fingerprints import Fingerprints, compute_fingerprint
from pipefit.detection.label_frame import UNKNOWN, LabelFrame, find_consensus
from pipefit.detection.label_map import format_label_map
from pipefit.detection.mending import DROPPED
from pipefit.detection.repeats import find_leaks
from pipefit.errors import UserError
from pipefit.records.example import Example
from pipefit.records.findings import Findings, Place, Places, printable
from pipefit.records.listing import one_file
from pipefit.records.recognise import record_files
from pipefit.records.sources import find_source
from pipefit.records.splits import role_of

# Of formats that label equally many images, the first is used: it keeps the most about them.
READERS: dict[str, type[Reader]] = {"voc": VocReader, "coco": CocoReader, "yolo": YoloReader}


def is_annotation_folder(path: Path) -> bool:
    """Whether there are VOC, COCO or YOLO annotations anywhere below `path`. There may be TFRecords too."""
    if not path.is_dir():
        return False
    tree = Tree(path.absolute())
    return any(reader(tree).is_present() for reader in READERS.values())


def convert(
    source: Path,
    out_dir: Path,
    progress: Progress | None = None,
    *,
    format: str | None = None,
    exif: LabelFrame | None = None,
    size: Size | None = None,
    renames: Mapping[str, str] | None = None,
    overwrite: bool = False,
    threads: int = 1,
    exclude_copies: bool = True,
) -> ConversionReport:
    """Writes TFRecords and a label map to `out_dir`, or raises one UserError for all problems and writes nothing."""
    progress = progress or (lambda *_: None)
    try:
        readers = _readers(source, format)
    except UserError:
        if format or size or renames or not _has_records(source):
            raise
        return convert_records(source, out_dir, progress, exif or UNKNOWN, overwrite)
    with staged(out_dir, overwrite) as folder, ExitStack() as spools:
        surveys = [Survey(reader, renames or {}, spools.enter_context(TemporaryFile(dir=folder))) for reader in readers]
        for survey in surveys:
            survey.run(partial(progress, f"Reading {survey.reader.title}"))
        survey = max(surveys, key=lambda survey: survey.images_with_boxes)
        for other in surveys:
            if other is not survey:
                detail = f"{other.reader.title} labels {other.images_with_boxes:,} images"
                survey.findings.add(kinds.OTHER_FORMAT, Place(str(source)), detail)

        class_ids = _class_ids(survey)
        exif_default = "upright" if survey.reader.applies_exif else UNKNOWN
        encoder = Encoder(
            survey.reader.tree,
            class_ids,
            exif=exif or find_consensus((evidence.exif for evidence in survey.evidence), exif_default),
            size=size or find_consensus(evidence.size for evidence in survey.evidence if evidence.size != RESHAPED),
            reshaped_size=size or UNKNOWN,
        )
        report = _write(survey, encoder, folder, progress, threads, exclude_copies)
        if survey.findings.fatal or not report.boxes:
            problems = survey.findings.errors(Places()) or ["No image has a box to learn from.", *report.warnings]
            raise UserError("\n\n".join([f"Cannot convert {source}. Nothing was written.", *problems]))
        label_map = format_label_map({class_id: name for name, class_id in class_ids.items()})
        (folder / LABEL_MAP).write_text(label_map, encoding="utf-8")
    return report


def _has_records(source: Path) -> bool:
    if source.is_file():
        return bool(record_files([one_file(str(source))], Findings()))
    return source.is_dir() and bool(find_source(str(source)).files)


def _readers(source: Path, format: str | None) -> list[Reader]:
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    root, chosen = source.absolute(), None
    if source.is_file():
        if source.suffix.lower() not in (".json", ".yaml", ".yml", ".data") and not is_names_file(source.name):
            raise UserError(f"{source} is not a folder, a COCO .json file or a YOLO data.yaml. Unpack archives first.")
        # COCO keeps its JSON files in a folder beside the images.
        root = root.parent.parent if root.parent.name.lower().startswith("annotation") else root.parent
        chosen = source.absolute().relative_to(root).as_posix()
    tree = Tree(root)
    wanted = [READERS[format]] if format else list(READERS.values())
    if readers := [reader for reader in (kind(tree, chosen) for kind in wanted) if reader.is_present()]:
        return readers
    formats = wanted[0].title if format else "labelImg/VOC, COCO or YOLO"
    raise UserError(
        f"Found {len(tree.images):,} images and no {formats} annotations in {source}. Give the folder that holds both. "
        "TFRecords take only --exif and --overwrite."
    )


def _class_ids(survey: Survey) -> dict[str, int]:
    """Numbers the classes that have boxes from 1, in the data set's own order or else by name."""
    if unknown := survey.renames.keys() - {tidy(name) for name in [*survey.spellings, *survey.reader.classes]}:
        raise UserError(f"Cannot rename {printable(min(unknown))!r}: the annotations have no such class.")
    used = set(map(survey.class_name, survey.spellings)) - {""}
    declared = [name for name in map(survey.class_name, survey.reader.classes) if name in used]
    names = list(dict.fromkeys([*declared, *sorted(used)]))
    alike = defaultdict(list)
    for name in names:
        alike[folded(name)].append(name)
    for group in alike.values():
        if len(group) > 1:
            survey.findings.add(kinds.LOOK_ALIKE, Place(""), " and ".join(map(repr, group)))
    for name in sorted(survey.spellings):
        if name != name.strip() and name.strip() in survey.spellings:
            survey.findings.add(kinds.PADDED, Place(""), repr(name))
    return {name: class_id for class_id, name in enumerate(names, 1)}


def _write(
    survey: Survey, encoder: Encoder, folder: Path, progress: Progress, threads: int, exclude_copies: bool
) -> ConversionReport:
    report = ConversionReport(survey.reader.title, classes=dict.fromkeys(encoder.class_ids, 0))
    exclude_copies &= len(set(survey.splits.values())) > 1
    images: list[str] = []
    fingerprints = bytearray()

    def encode(item: Item) -> tuple[str, Encoded, bytes]:
        encoded = encoder.encode(item)
        return item.image, encoded, compute_fingerprint(Example.FromString(encoded.payload)) if exclude_copies else b""

    with Shards(folder) as shards:
        for image, encoded, fingerprint in _in_order(encode, survey.items(), threads):
            images.append(image)
            fingerprints += fingerprint
            survey.findings.merge(encoded.findings)
            if not survey.findings.fatal:  # After an error the rest is only checked.
                shards.write(encoded.split, encoded.payload)
            report.splits[encoded.split] += 1
            for name in encoded.class_names:
                report.classes[name] += 1
            progress("Writing records", report.images, len(survey.splits))
        if exclude_copies and not survey.findings.fatal:
            _exclude_copies(survey, images, np.frombuffer(fingerprints, np.uint8), shards, report)
        report.files = shards.finish()
    if (tiny := survey.findings.groups.get(kinds.TINY.title)) and 2 * tiny.count > report.boxes:
        tiny.kind = tiny.kind._replace(fatal=True)  # Not a few slips of the mouse, but the wrong unit.
    if dropped := survey.findings.groups.get(DROPPED.title):
        report.empty_boxes = dropped.count
    report.warnings = survey.findings.warnings(Places())
    return report


def _exclude_copies(
    survey: Survey, images: list[str], fingerprints: Fingerprints, shards: Shards, report: ConversionReport
) -> None:
    """Removes the training images that have a held-out copy from `shards` and `report`. `images` is in write order."""
    for split in [name for name in report.splits if role_of(name) == "train"]:
        is_training = np.array([survey.splits[image] == split for image in images])
        leaks, kind = find_leaks(fingerprints.reshape(len(images), -1), is_training)
        for index, copy_index in leaks:
            copy = images[copy_index]
            survey.findings.add(kind, Place(images[index]), f"also in {survey.splits[copy]}, as {copy}")
        if len(leaks) and not kind.fatal:
            positions = set((is_training.cumsum() - 1)[leaks[:, 0]].tolist())
            for payload in shards.remove_records(split, positions):
                report.splits[split] -= 1
                for name in LabelledImage.parse(payload).class_names:
                    report.classes[name] -= 1


def _in_order[T](encode: Callable[[Item], T], items: Iterable[Item], threads: int) -> Iterator[T]:
    """Executor.map would take in all the items at once. This holds a few images at a time."""
    if threads == 1:
        yield from map(encode, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[T]] = deque()
        for item in items:
            pending.append(pool.submit(encode, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
