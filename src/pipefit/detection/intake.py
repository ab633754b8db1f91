"""Takes in a data set and gives the verdict on it. ImportExampleGen and `pipefit inspect` both come here."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pipefit.detection.classes import Classes, LabelMaps, read_label_maps, settle
from pipefit.detection.convention import XMIN
from pipefit.detection.label_frame import UNKNOWN, UNKNOWN_FRAME, find_consensus
from pipefit.detection.object_limits import report_small_objects
from pipefit.detection.repeats import RecordIndex, list_generic_names
from pipefit.detection.scan import Job, Tally, begins_with_detection, merged, scan
from pipefit.errors import UserError
from pipefit.records.findings import Findings, Kind, Place, Places
from pipefit.records.layout import Layout, lay_out
from pipefit.records.pieces import Piece, Task, badly_cut, plan_tasks, records_before
from pipefit.records.shards import remove_examples, remove_task_shards
from pipefit.records.sources import Source, find_source
from pipefit.records.spans import Edition
from pipefit.storage import locate, scheme_of

if TYPE_CHECKING:
    from pipefit.detection.convert import ConversionReport

RunTasks = Callable[[Sequence[Task], Job], Iterable[Tally]]

_SAMPLE_BYTES = 2 << 20
_IMAGES_BETWEEN_REPORTS = 200

EMPTY_SPLIT = Kind("Splits with no records", "Add records to each, or remove its files.", fatal=True)
TOO_FEW = Kind("Too few different records to split", "Each split needs one of its own. Add more data.", fatal=True)
NO_BOXES = Kind("No boxes to learn from or to measure on", f"Boxes belong in {XMIN} and the like.", fatal=True)
UNLABELLED_TEST = Kind("The test split has no boxes", "Its score will mean nothing.")
NOT_IN_TRAIN = Kind("Classes that the train split lacks", "They cannot be learnt, and will lower the score.")


@dataclass
class Verdict:
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    split_counts: dict[str, int] = field(default_factory=dict)
    split_labels: dict[str, str] = field(default_factory=dict)  # The user's own name for each split.
    records: int = 0  # As read, before any copy is excluded from training.
    boxes: int = 0  # As read, before any empty one is dropped.
    classes: dict[str, int] | None = None  # Boxes by sorted name. None for records that are not detection data.
    features: dict[str, tuple[str, int]] = field(default_factory=dict)  # Of such records: the type and the count.
    edition: Edition = field(default_factory=Edition)
    places: Places = field(default_factory=Places)


@dataclass(frozen=True)
class Request:
    """The first four fields are ImportExampleGen's properties."""

    input_base: str
    input_config: str | None = None
    output_config: str | None = None
    range_config: str | None = None
    examples: str = ""  # The folder to write to. Without one, every image is decoded instead.
    threads: int = 1  # For converting a folder of annotations.
    default_frame: str = UNKNOWN  # For rotated images that give no evidence of their own.


def take_in(request: Request, run: RunTasks, progress: Callable[[str], None] = lambda text: None) -> Verdict:
    """Problems in the data come back in the verdict. A UserError means that there was nothing to examine."""
    source = find_source(request.input_base, request.input_config, request.range_config)
    if source.files:
        verdict = _examine(source, request, run, Places())
        if not verdict.errors and verdict.classes is not None and source.may_have_annotations:
            verdict.errors += _compare_with_annotations(source, request.threads, progress)
        return verdict
    progress("converting annotations")
    with _converted(source, request.threads, progress, exclude_copies=False) as (converted, report):  # _examine does.
        verdict = _examine(converted, request, run, Places(converted_from=source.location))
    verdict.warnings[:0] = report.warnings
    verdict.boxes += report.empty_boxes
    return verdict


class _NoAnnotationsError(UserError):
    """The directory has no annotations to convert."""


def _compare_with_annotations(source: Source, threads: int, progress: Callable[[str], None]) -> list[str]:
    """Returns an error if reading only the records would ignore labels that were added, edited or removed."""
    from pipefit.detection.label_comparison import find_label_difference

    record_locations = {file.location for file in source.files}
    annotations = replace(
        source, folder=[file for file in source.folder or [] if file.location not in record_locations]
    )
    try:
        for exclude_copies in (False, True):  # `pipefit convert` excludes them, and other converters do not.
            with _converted(annotations, threads, progress, exclude_copies) as (converted, _):
                if not (difference := find_label_difference(source.files, converted.files)):
                    return []
    except _NoAnnotationsError:
        return []
    except UserError:
        difference = "the annotations cannot be converted for a comparison"
    return [
        f"{source.location} has two sources of data that may differ: annotation files with their images, and "
        f"TFRecords such as {source.files[0].location}. Here {difference}.\n"
        "  To read the annotations, move the records away, or run `pipefit convert` again with --overwrite.\n"
        "  To read the records, give their own directory, or a pattern that matches them, as the data."
    ]


@contextmanager
def _converted(
    source: Source, threads: int, progress: Callable[[str], None], exclude_copies: bool
) -> Iterator[tuple[Source, "ConversionReport"]]:
    from pipefit.detection.convert import convert, is_annotation_folder

    def count(stage: str, done: int, total: int | None) -> None:
        if done % _IMAGES_BETWEEN_REPORTS == 0:
            progress(f"converting image {done:,} of {total:,}" if total else f"reading annotation {done:,}")

    with tempfile.TemporaryDirectory(prefix="pipefit-") as scratch:
        folder = Path(source.location)
        if scheme_of(source.location) and source.folder:
            folder = Path(scratch, folder.name)
            _fetch(source, folder)
        if not source.folder or not is_annotation_folder(folder):
            seen = f" among its {len(source.folder):,} files" if source.folder else ""
            raise _NoAnnotationsError(
                f"Found no TFRecord files in {source.location}, and no labelImg/VOC, COCO or YOLO annotations{seen}. "
                "Check the path."
            )
        records = Path(tempfile.mkdtemp(dir=scratch), "records")
        report = convert(folder, records, count, threads=threads, exclude_copies=exclude_copies)
        yield find_source(str(records)), report


def _fetch(source: Source, folder: Path) -> None:
    from concurrent.futures import ThreadPoolExecutor

    def fetch(location: str, relative: str) -> None:
        file_system, path = locate(location)
        os.makedirs((folder / relative).parent, exist_ok=True)
        file_system.get_file(path, str(folder / relative))

    files = [file for file in source.folder or [] if ".." not in file.relative.split("/")]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch, [file.location for file in files], [file.relative for file in files]))


def _examine(source: Source, request: Request, run: RunTasks, places: Places) -> Verdict:
    """One pass is the rule. It rests on guesses from the first records, and is repeated if one proves wrong."""
    layout, files = lay_out(source, request.output_config, source.findings)
    maps = read_label_maps(source.label_maps)
    uncut: frozenset[str] = frozenset()
    tasks = plan_tasks(files)
    examples = "" if source.findings.fatal else request.examples
    lasting = not places.converted_from  # The names of temporary files would differ from run to run.
    job = Job(layout, examples=examples, note_origins=lasting, decode=not examples, list_features=not request.examples)
    job = replace(job, default_frame=request.default_frame)
    if tasks and begins_with_detection(tasks[0].pieces[0]):
        job = replace(job, detection=True, classes=_guess_classes(tasks, layout, maps) if examples else Classes())
    while True:
        if request.examples:
            remove_examples(request.examples, layout.labels)
        tally = merged(run(tasks, job))
        if miscut := badly_cut(tally.extents):
            uncut |= miscut
            tasks = plan_tasks(files, uncut)
            if tally.findings.fatal and job.examples:
                job = replace(job, decode=True)
            continue
        findings = Findings()
        findings.merge(source.findings)
        findings.merge(tally.findings)
        classes = settle(tally.uses, maps, findings) if job.detection else Classes()
        if tally.detection_seen and not job.detection:
            job = replace(job, detection=True)
        elif UNKNOWN_FRAME.title in findings.groups and (frame := find_consensus(tally.frame_evidence)) != UNKNOWN:
            job = replace(job, default_frame=frame)
        elif layout.buckets and not job.generic_names and (generic_names := list_generic_names(tally)):
            job = replace(job, layout=layout, generic_names=generic_names)
        elif not findings.fatal and (filled := job.layout.filled(tally.digests)) != job.layout:
            job = replace(job, layout=filled, classes=classes)
        else:
            _check_splits(source.location, job, tally, findings)
            if findings.fatal and job.detection and not job.decode:
                job = replace(job, examples="", decode=True)  # So that one run reports everything.
            elif job.examples and not findings.fatal and _labels_differ(tally, job.classes, classes):
                job = replace(job, classes=classes)
            else:
                break
    places.records_before = records_before(tally.extents) if lasting else {}
    record_count = tally.records.total()
    if job.detection:
        report_small_objects(tally.uses, classes, findings)
        excluded = RecordIndex(tally, layout.labels, places).report_copies(findings)
        if excluded and not findings.fatal:
            _exclude_records(excluded, tasks, job, run, tally)
            if not any(use.split == "train" for use in tally.uses) and "train" in layout.labels:
                findings.add(NO_BOXES, Place(source.location), "every labelled training image has a held-out copy")
        _check_classes(tally, layout.labels, classes, findings)
    if findings.fatal and request.examples:
        remove_examples(request.examples, layout.labels)
    return Verdict(
        errors=findings.errors(places),
        warnings=findings.warnings(places),
        split_counts={name: tally.records[name] for name in layout.labels},
        split_labels=layout.labels,
        records=record_count,
        boxes=tally.boxes,
        classes=_boxes_by_class(tally, classes) if job.detection else None,
        features={key: (tally.feature_kinds.get(key, ""), count) for key, count in sorted(tally.features.items())},
        edition=source.edition,
        places=places,
    )


def _exclude_records(
    excluded: dict[Piece, frozenset[int]], tasks: Sequence[Task], job: Job, run: RunTasks, tally: Tally
) -> None:
    """Repeats the tasks that read the `excluded` records without writing those, and subtracts them from `tally`."""
    affected = [task for task in tasks if any(piece in excluded for piece in task.pieces)]
    if job.examples:
        remove_task_shards(job.examples, [task.number for task in affected])
    removed = merged(run(affected, replace(job, excluded=excluded, decode=False, compute_fingerprints=False)))
    if removed.findings.fatal:  # The first scan found no error in these files.
        raise UserError("\n".join(["The data changed while it was read.", *removed.findings.errors(Places())]))
    tally.records.subtract(removed.records)
    removed_boxes = {(use.label, use.split): use.boxes for use in removed.uses}
    for use in tally.uses:
        use.boxes -= removed_boxes.get((use.label, use.split), 0)
    tally.uses = [use for use in tally.uses if use.boxes]


def _guess_classes(tasks: Sequence[Task], layout: Layout, maps: LabelMaps) -> Classes:
    piece = tasks[0].pieces[0]
    sample = piece._replace(end=min(piece.end, _SAMPLE_BYTES))
    job = Job(layout, detection=True, compute_fingerprints=False)
    return settle(scan(Task(0, [sample]), job).uses, maps, Findings())


def _labels_differ(tally: Tally, written: Classes, settled: Classes) -> bool:
    return any(written.complete(use.label) != settled.complete(use.label) for use in tally.uses)


def _boxes_by_class(tally: Tally, classes: Classes) -> dict[str, int]:
    boxes: Counter[str] = Counter()
    for use in tally.uses:
        boxes[classes.complete(use.label).name] += use.boxes
    return dict(sorted(boxes.items()))


def _check_splits(location: str, job: Job, tally: Tally, findings: Findings) -> None:
    labels, whole = job.layout.labels, Place(location)
    # After another error, an empty split is more likely its result than a fault of its own.
    if not findings.fatal:
        with_boxes = {use.split for use in tally.uses}
        if job.detection and not with_boxes:
            findings.add(NO_BOXES, whole, f"none of its {tally.records.total():,} records has a box")
        elif job.layout.buckets and not all(name in tally.digests for name in labels):
            count = sum(map(len, tally.digests.values()))
            findings.add(TOO_FEW, whole, f"{count}{' with boxes' * job.detection}, for {' and '.join(labels)}")
        else:
            for name, label in labels.items():
                if not tally.records[name]:
                    findings.add(EMPTY_SPLIT, whole, label)
                elif job.detection and name not in with_boxes:
                    findings.add(UNLABELLED_TEST if name == "test" else NO_BOXES, whole, f"{label} has no box")


def _check_classes(tally: Tally, labels: dict[str, str], classes: Classes, findings: Findings) -> None:
    known = {classes.complete(use.label).name for use in tally.uses if use.split == "train"}
    for use in tally.uses if known else ():
        if (name := classes.complete(use.label).name) not in known:
            known.add(name)
            findings.add(NOT_IN_TRAIN, use.first, f"{name!r} is in {labels[use.split]}")
