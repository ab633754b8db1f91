"""Reads a run's results from its artifacts, which works for cached steps too."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tfx.types import Artifact

from pipefit.history import RunSummary
from pipefit.steps.gate.push import PUSH_NOTE, format_promote_hint
from pipefit.steps.messages import get_fact
from pipefit.steps.results import scores_of
from pipefit.versions import find_served_version


def add_results(summary: RunSummary, artifacts: Iterable[Artifact]) -> None:
    for artifact in artifacts:
        summary.warnings += get_fact(artifact, "warnings", [])
        if counts := get_fact(artifact, "split_counts"):
            labels = summary.split_labels = get_fact(artifact, "split_labels", {})
            summary.splits = {labels.get(split, split): count for split, count in counts.items()}
            summary.classes = get_fact(artifact, "classes", [])
        if artifact.type_name == "ModelBlessing":
            summary.blessed = artifact.get_int_custom_property("blessed") == 1
            for name, metrics in scores_of(artifact).items():
                setattr(summary, name, metrics)
            summary.verdict = get_fact(artifact, "verdict", "Blessed." if summary.blessed else "Not blessed.")
        if artifact.type_name == "PushedModel" and artifact.get_int_custom_property("pushed") == 1:
            summary.pushed_model = artifact.get_string_custom_property("pushed_destination")
            summary.already_pushed = get_fact(artifact, "already_pushed", False)


def output_folders(outputs: Mapping[str, Sequence[Artifact]], root: Path) -> dict[str, str]:
    """From the output folder where they are inside it, so that it can be moved."""
    return {key: artifact.uri.removeprefix(f"{root}/") for key, items in outputs.items() for artifact in items}


def add_push_result(summary: RunSummary, pushed: Artifact, serving_directory: str, output_directory: Path) -> None:
    """Reads the serving directory itself, since another run may have pushed after this one."""
    notes = [get_fact(pushed, PUSH_NOTE)]
    if serving_directory:
        summary.served_model = find_served_version(serving_directory)
        if not pushed.get_int_custom_property("pushed"):
            notes.append(format_promote_hint(serving_directory, summary.run_id, "--output", str(output_directory)))
    summary.push_note = "\n".join(filter(None, notes)) or None
