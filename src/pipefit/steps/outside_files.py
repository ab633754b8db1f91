"""Fingerprints the files that a step reads from outside the pipeline, so that a cache hit is never stale."""

import hashlib
import json
from collections.abc import Callable

from pipefit.errors import UserError
from pipefit.steps.step import Step
from pipefit.storage import address, bucket_details, locate, scheme_of

# The properties in which TFX's components, and ours, name a file or a folder.
PATH_PROPERTIES = ("input_base", "artifact_uri", "schema_file", "module_file", "base_model_dir")
OUR_EXAMPLE_GEN = "pipefit.steps.example_gen.Executor"


def file_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(location: str) -> list[str]:
    """The file itself, or every file below a folder."""
    store, path = locate(location)
    return [address(found, like=location) for found in store.find(path)]


def reads_outside_files(step: Step) -> bool:
    return any(step.properties.get(key) or key in step.parameters for key in PATH_PROPERTIES)


def outside_files(step: Step) -> list[str]:
    """`step` has its runtime parameters resolved."""
    files: list[str] = []
    for key in PATH_PROPERTIES:
        if not (location := step.properties.get(key)):
            continue
        if key == "input_base" and step.executor == OUR_EXAMPLE_GEN:
            from pipefit.records import input_files

            files += input_files(location, step.properties.get("input_config"), step.properties.get("range_config"))
        elif found := files_under(location):
            files += found
        else:
            raise UserError(f"{step.id} cannot read its {key}: {location} does not exist or is empty.")
    return sorted(files)


def describe_input_span(step: Step) -> tuple[list[str], list[str]]:
    """Returns a notice that names the span that `step` reads, and a warning that names the newer ones that it skips.

    They are not stored with the artifact, because an empty span can appear while the step stays cached.
    """
    base, config = step.properties.get("input_base"), step.properties.get("input_config")
    if not (base and config and (step.driver or step.executor == OUR_EXAMPLE_GEN)):
        return [], []
    from pipefit.records.spans import describe_span

    try:
        if not (found := describe_span(base, config, step.properties.get("range_config"))):
            return [], []
    except UserError:  # The step itself reports a pattern that is invalid or matches nothing.
        return [], []
    notice, skipped = f"{step.id} reads {found[0]}.", "; ".join(found[1])
    warnings = [f"{notice} It skips newer ones in which no file matches input_config: {skipped}."] if skipped else []
    return [notice], warnings


def fingerprint(files: list[str], digest_local_file: Callable[[str], str] = file_digest) -> str:
    """Changes when a file's name or content does. A bucket's own checksums stand for its files' content."""
    listed = bucket_details(files)

    def digest(file: str) -> str:
        if not scheme_of(file):
            return digest_local_file(file)
        return f"{listed[file]['size']} {listed[file].get('ETag') or listed[file]['crc32c']}"

    return hashlib.sha256(json.dumps([(file, digest(file)) for file in files]).encode()).hexdigest()
