"""Reads the splits of an Examples artifact, or of the statistics made from one."""

from tfx.types import Artifact, artifact_utils

from pipefit.errors import UserError
from pipefit.steps.messages import get_fact
from pipefit.steps.outside_files import files_under


def split_names(examples: list[Artifact]) -> list[str]:
    return artifact_utils.decode_split_names(examples[0].split_names)


def split_files(examples: list[Artifact], split: str) -> list[str]:
    if split not in split_names(examples):
        have = ", ".join(split_names(examples))
        raise UserError(f"This step needs a split named {split}, and the examples have: {have}. Name one {split}.")
    return [file for folder in artifact_utils.get_split_uris(examples, split) for file in files_under(folder)]


def split_label(examples: list[Artifact], split: str) -> str:
    """The user's own name for the split."""
    return get_fact(examples[0], "split_labels", {}).get(split, split)
