"""Converts TFRecords to upright TFRecords, which is how `--exif` reaches records."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from pipefit.detection.convention import LabelledImage
from pipefit.detection.convert.output import LABEL_MAP, Shards, staged
from pipefit.detection.convert.report import ConversionReport, Progress
from pipefit.detection.intake import Request, take_in
from pipefit.detection.label_map import format_label_map
from pipefit.detection.scan import Job, Tally, scan
from pipefit.errors import UserError
from pipefit.records import read_records
from pipefit.records.pieces import Task
from pipefit.records.shards import split_folder
from pipefit.records.splits import role_of


def convert_records(
    source: Path, out_dir: Path, progress: Progress, default_frame: str, overwrite: bool
) -> ConversionReport:
    """Writes the records and splits that ImportExampleGen would, with `default_frame` for ambiguous boxes."""

    def run_tasks(tasks: Sequence[Task], job: Job) -> Iterator[Tally]:
        record_count = 0
        for task in tasks:
            yield (tally := scan(task, job))
            progress("Reading records", record_count := record_count + tally.records.total(), None)

    with staged(out_dir, overwrite) as directory, TemporaryDirectory(dir=directory) as examples:
        verdict = take_in(Request(str(source), examples=examples, default_frame=default_frame), run_tasks)
        if verdict.errors or verdict.classes is None:
            problems = verdict.errors or ["Its records hold no labelled images. Pass them to --data as they are."]
            raise UserError("\n\n".join([f"Cannot convert {source}. Nothing was written.", *problems]))
        report = ConversionReport("TFRecord", warnings=verdict.warnings)
        class_names: dict[int, str] = {}
        box_counts: Counter[str] = Counter()
        with Shards(directory) as shards:
            for split, label in verdict.split_labels.items():
                role = role_of(label) or split  # A test split keeps its name, even where it serves as eval.
                for shard in sorted(Path(split_folder(examples, split)).iterdir()):
                    for payload in read_records(shard):
                        shards.write(role, payload)
                        image = LabelledImage.parse(payload)
                        class_names.update(zip(image.class_ids, image.class_names, strict=True))
                        box_counts.update(image.class_names)
                        report.splits[role] += 1
                    shard.unlink()
            report.files = shards.finish()
        class_names = dict(sorted(class_names.items()))
        report.classes = {name: box_counts[name] for name in class_names.values()}
        (directory / LABEL_MAP).write_text(format_label_map(class_names), encoding="utf-8")
    return report
