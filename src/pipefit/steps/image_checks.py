"""Decodes every image of an Examples artifact, so that none can stop Trainer part-way."""

import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import apache_beam as beam

from pipefit.detection.convention import ENCODED, XMIN, image_name
from pipefit.detection.fingerprints import are_valid_jpegs
from pipefit.detection.images import ImageError, check_decodes
from pipefit.detection.mending import BAD_IMAGE
from pipefit.detection.orientation import parse_header
from pipefit.errors import UserError
from pipefit.records.example import Example, values
from pipefit.records.findings import Findings, Kind, Place
from pipefit.records.listing import File, matching
from pipefit.records.shards import SHARD_BYTES, origins_of, read_places, read_shard_fingerprints, split_folder
from pipefit.records.tfrecord import read_records
from pipefit.steps.examples import split_names
from pipefit.steps.grant import current_grant
from pipefit.steps.messages import get_fact

_SHARDS_PER_TASK = 16
_THREAD_BYTES = 4 * SHARD_BYTES
_VERDICT = re.compile(r"undecodable images:([0-9a-f]+):")

# pipefit's ImportExampleGen leaves no such image. Another component cannot say which frame the boxes refer to.
ROTATED_IMAGE = Kind(
    "Labelled images with an EXIF rotation",
    "Import them with pipefit's ImportExampleGen, or make them upright with `pipefit convert DATA OUT_DIR`.",
    fatal=True,
)


def check_images(examples_artifact: Any, make_beam_pipeline: Callable[[], beam.Pipeline]) -> None:
    """Raises a UserError that names the user's own file, record and image."""
    if get_fact(examples_artifact, "split_counts") and get_fact(examples_artifact, "classes") is None:
        return  # Our ImportExampleGen found no images.
    examples = examples_artifact.uri.rstrip("/")
    splits = split_names([examples_artifact])
    shards = [shard for split in splits for shard in matching(split_folder(examples, split), "*")]
    tasks = [(start, shards[start : start + _SHARDS_PER_TASK]) for start in range(0, len(shards), _SHARDS_PER_TASK)]
    try:
        with make_beam_pipeline() as pipeline:
            _ = (
                pipeline
                | beam.Create(tasks)
                | "Decode" >> beam.Map(_check_task, current_grant().threads)
                | "Gather" >> beam.GroupByKey()
                | "Judge" >> beam.Map(_judge, examples)
            )
    except Exception as error:
        if verdict := _VERDICT.search(str(error)):
            raise UserError(bytes.fromhex(verdict[1]).decode()) from None
        raise


def _check_task(task: tuple[int, Sequence[File]], threads: int) -> tuple[int, tuple[int, Findings]]:
    number, shards = task
    # A shard that is far over the usual size holds a very large image, and two of those may not fit.
    with ThreadPoolExecutor(threads if max(shard.size for shard in shards) < _THREAD_BYTES else 1) as pool:
        return 0, (number, _merged(pool.map(_check_shard, [shard.location for shard in shards])))


def _check_shard(shard: str) -> Findings:
    findings = Findings()
    if (fingerprints := read_shard_fingerprints(shard)) and are_valid_jpegs(fingerprints):
        return findings  # ImportExampleGen has decoded them, and left none rotated.
    origins = None
    for position, fault in enumerate(map(_fault_of, read_records(shard))):
        if fault:
            kind, name, detail = fault
            origins = origins or origins_of(shard)
            place = origins[position] if origins else Place(shard, position=position)
            findings.add(kind, place._replace(image=name), detail)
    return findings


def _fault_of(payload: bytes) -> tuple[Kind, str, str] | None:
    """The kind of fault, the image's name and the detail, if anything is wrong."""
    example = Example.FromString(payload)
    try:
        for image in values(example, ENCODED):
            check_decodes(image)
            if values(example, XMIN) and (header := parse_header(image)).is_rotated:
                return ROTATED_IMAGE, image_name(example), f"its orientation is {header.orientation}"
    except ImageError as error:
        return BAD_IMAGE, image_name(example), f"the image {error}"
    return None


def _merged(parts: Iterable[Findings]) -> Findings:
    findings = Findings()
    for part in parts:
        findings.merge(part)
    return findings


def _judge(gathered: tuple[int, Iterable[tuple[int, Findings]]], examples: str) -> None:
    """Failing is the one way back from a worker that needs no shared folder. Hex survives any runner's quoting."""
    findings = _merged(part for _, part in sorted(gathered[1], key=lambda result: result[0]))
    if errors := findings.errors(read_places(examples)):
        raise RuntimeError(f"undecodable images:{chr(10).join(errors).encode().hex()}:")
