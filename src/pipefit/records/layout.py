"""Decides where each record goes: to the split that the user gave its file, or to one chosen by its content."""

import bisect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

from pipefit.errors import UserError
from pipefit.records.findings import Findings, Kind, Place
from pipefit.records.recognise import RecordFile
from pipefit.records.sources import Source
from pipefit.records.spans import read_config
from pipefit.records.splits import ROLES, ends_in_split, is_split_name, role_of, splits_in_path, splits_of_paths

DEFAULT_BUCKETS = {"train": 4, "eval": 1}
TFX_BUCKETS = {"train": 2, "eval": 1}  # What TFX does with an input_config of one split.

NO_TRAIN = Kind(
    "There is no train split",
    "Held-out records are never trained on. Add files or a folder named train, or give one file or one split's "
    "folder as the data to have it split again.",
    fatal=True,
)
NO_ROLE = Kind(
    "Record files that name no split, beside others that do",
    "They could be held-out data or a copy of it. Put train, val or test in each name, or move them out of the data.",
    fatal=True,
)
JOINED_TRAIN = Kind("Record files that name no split are trained on", "Put train, val or test in a name to choose.")
TRAINVAL = Kind("Files named trainval were passed over", "They repeat the train and val files.")
SPLIT_AGAIN = Kind("Files named for a held-out split were split again", "Part of each is trained on.")


@dataclass(frozen=True)
class Layout:
    labels: dict[str, str]  # Each output split, in order, with the user's own name for it.
    buckets: dict[str, int] = field(default_factory=dict)  # Empty when files decide.
    partition_feature: str = ""
    moved: dict[str, str] = field(default_factory=dict)  # Digests, in hex, that fill an otherwise empty split.

    @cached_property
    def _by_bucket(self) -> tuple[list[int], list[str]]:
        return list(accumulate(self.buckets.values())), list(self.buckets)

    def split_of(self, digest: bytes) -> str:
        """TFX's rule for a SHA-256 digest. It looks at one record alone, so added data moves nothing."""
        if self.moved and (split := self.moved.get(digest.hex())):
            return split
        edges, names = self._by_bucket
        return names[bisect.bisect(edges, int.from_bytes(digest) % edges[-1])]

    def filled(self, digests: Mapping[str, Sequence[str]]) -> "Layout":
        """Gives each empty split one record from the fullest. `digests` holds a few distinct ones of each split."""
        spare = {name: sorted(digests.get(name, ())) for name in self.buckets}
        moved = dict(self.moved)
        for name in self.buckets:
            fullest = max(spare.values(), key=len)
            if not spare[name] and len(fullest) > 1:
                moved[fullest.pop()] = name
        return replace(self, moved=moved)


def lay_out(
    source: Source, output_config: str | None, findings: Findings
) -> tuple[Layout, list[tuple[RecordFile, str]]]:
    """Returns the layout and the files to read, each with its split, or with "" where content decides."""
    config = read_config(output_config).get("split_config", {})
    buckets = _buckets(config.get("splits", []))
    if len(source.explicit) > 1 and buckets:
        raise UserError("output_config splits one input split, but input_config has several. Leave one of them out.")
    if len(source.explicit) > 1 or (source.explicit and output_config and not buckets):
        _check_names(list(source.explicit))
        files = [(file, name) for name, files in source.explicit.items() for file in files]
        return Layout({name: name for name in source.explicit}), files
    if not source.explicit and not buckets and (own := _users_layout(source, findings)):
        return own
    for file in source.files:
        if any(map(ends_in_split, file.relative.split("/"))) and role_of(file.relative) != "train":
            findings.add(SPLIT_AGAIN, Place(file.location))
    buckets = buckets or (TFX_BUCKETS if source.explicit else DEFAULT_BUCKETS)
    layout = Layout({name: name for name in buckets}, buckets, config.get("partition_feature_name", ""))
    return layout, [(file, "") for file in source.files]


def _buckets(splits: list[dict]) -> dict[str, int]:
    buckets = {split.get("name", ""): int(split.get("hash_buckets", 0)) for split in splits}
    if len(buckets) < len(splits) or any(count < 1 for count in buckets.values()):
        raise UserError("Each split in output_config needs a name of its own, and hash_buckets of 1 or more.")
    _check_names(list(buckets))
    return buckets


def _check_names(names: list[str]) -> None:
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name, re.ASCII):
            raise UserError(f"TFX cannot use {name!r} as a split's name. Use letters, digits, - and _.")


def _is_named_held_out(file: RecordFile) -> bool:
    return any(map(is_split_name, file.relative.split("/"))) and role_of(file.relative) != "train"


def _users_layout(source: Source, findings: Findings) -> tuple[Layout, list[tuple[RecordFile, str]]] | None:
    splits = splits_of_paths([file.relative for file in source.files])
    if not any(splits):
        if source.folder is None or not all(map(_is_named_held_out, source.files)):
            return None
        splits = [splits_in_path(file.relative)[0] for file in source.files]
    if all(split and split.role == "train" for split in splits):
        return None
    pairs = list(zip(source.files, splits, strict=True))
    has_eval = any(split and split.role == "eval" for split in splits)
    if has_eval and len({split.label for split in splits if split and split.role == "train"}) > 1:
        for file, split in [pair for pair in pairs if pair[1] and pair[1].label.startswith("trainval")]:
            findings.add(TRAINVAL, Place(file.location))
            pairs.remove((file, split))
    labels: dict[str, str] = {}
    for _, split in pairs:
        if split:
            labels.setdefault(split.role, split.label)
    unnamed = [file for file, split in pairs if not split]
    for file in unnamed:
        findings.add(NO_ROLE if "train" in labels else JOINED_TRAIN, Place(file.location))
    if unnamed:
        labels.setdefault("train", "train")
    if "train" not in labels:
        findings.add(NO_TRAIN, Place(source.location), f"it holds only {' and '.join(labels.values())}")
    # With no third split, the test split is the one that models are measured on.
    names = {role: "eval" if role == "test" and "eval" not in labels else role for role in ROLES if role in labels}
    layout = Layout({name: labels[role] for role, name in names.items()})
    return layout, [(file, names[split.role if split else "train"]) for file, split in pairs]
