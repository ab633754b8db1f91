"""Recognises the names that people give their splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import and_
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

Role = Literal["train", "eval", "test"]
ROLES: tuple[Role, ...] = ("train", "eval", "test")

_SPELLINGS: dict[Role, str] = {
    "train": "train training trainval trn",
    "eval": "eval evaluation val valid validation validate minival dev",
    "test": "test tests testing tst holdout heldout",
}
_ROLE_OF = {
    word + suffix: role
    for role, words in _SPELLINGS.items()
    for word in words.split()
    for suffix in ("", "set", "data", "dataset", "images", "record", "records", "tfrecord", "tfrecords")
}
_FILLERS = {"split", "set", "data", "of", "record", "records", "tfrecord", "tfrecords"}
# Words end at anything but a letter, and where camelCase changes case: "latest" and "interval" name no split.
_WORD = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+")
_TEST_DEV = re.compile(r"(?<=test)[-_ ]?dev", re.IGNORECASE)  # COCO's and VisDrone's name for a test split.
_TRAIN_VAL = re.compile(r"(?<![a-z])train(ing)?[-_+& ]?(and[-_ ]?)?(val(idation|id)?|eval)(?![a-z])", re.IGNORECASE)
_JOINED = re.compile(r"train(ing|val)?|test(ing)?|eval(uation)?|val(idation|id)?")


class Split(NamedTuple):
    role: Role
    label: str  # The user's own word, in lower case.


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(_TEST_DEV.sub("", name))]


def _telling_words(name: str) -> list[str]:
    return [word for word in _words(name.split(".")[0]) if word not in _FILLERS]


def splits_in_name(name: str) -> list[Split]:
    """Every split that one file or folder name mentions, in order."""
    return [Split(_ROLE_OF[word], word) for word in _words(name) if word in _ROLE_OF]


def split_of_name(name: str) -> Split | None:
    """The split of a name such as `train.record`, `Split-eval` or `instances_val2017.json`.

    Of several mentions the last counts, as in `my-test-project_train.record`.
    """
    mentioned = splits_in_name(name)
    return mentioned[-1] if mentioned else None


def is_split_name(name: str) -> bool:
    """Whether a name such as `valid`, `Split-eval` or `test-00001.tfrecord` says a split and nothing else."""
    return len(_telling_words(name)) == 1 and ends_in_split(name)


def ends_in_split(name: str) -> bool:
    """True of `pets_test-00001.record`, and not of `test_strips.record`."""
    return any(word in _ROLE_OF for word in _telling_words(name)[-1:])


def splits_in_path(relative_path: str) -> list[Split]:
    """Every split that a path below the data folder mentions, the most telling first.

    A name that says a split and nothing else comes first, because exports such as `test/train-cars.tfrecord`
    repeat the project's name in every file. Otherwise inner names come before outer ones.
    """
    names = sorted(PurePosixPath(relative_path).parts, key=is_split_name)
    return [split for name in names for split in splits_in_name(name)][::-1]


def split_of_path(relative_path: str) -> Split | None:
    return next(iter(splits_in_path(relative_path)), None)


def role_of(relative_path: str) -> Role | None:
    split = split_of_path(relative_path)
    return split.role if split else None


def splits_of_paths(relative_paths: Sequence[str]) -> list[Split | None]:
    """The split of each file of one data set. A word that all of them share, as in `dev_board`, tells nothing."""
    # `train_val` is the union of two splits, unless every name has the word train, as in a project on toy trains.
    if not all(any(split.role == "train" for split in splits_in_path(path)) for path in relative_paths):
        relative_paths = [_TRAIN_VAL.sub("trainval", path) for path in relative_paths]
    mentions = [splits_in_path(path)[::-1] for path in relative_paths]
    shared = reduce(and_, map(Counter, mentions))
    for mentioned in mentions:
        for split in shared.elements():
            mentioned.remove(split)
    joined = _joined_splits(relative_paths)
    return [
        _most_telling(path, mentioned) or joined.get(path)
        for path, mentioned in zip(relative_paths, mentions, strict=True)
    ]


def _most_telling(relative_path: str, mentioned: list[Split]) -> Split | None:
    """A folder that is called just test holds test data, even in a file called `eval.record`."""
    plain = {split_of_name(name) for name in relative_path.split("/") if is_split_name(name)}
    tests = [split for split in mentioned if split.role == "test" and split in plain]
    return (tests or mentioned)[-1] if mentioned else None


def _joined_splits(relative_paths: Sequence[str]) -> dict[str, Split]:
    """`mytrain` and `mytest` name splits because they differ in nothing else. `strain` and `latest` do not."""
    alike: dict[str, dict[str, Split]] = defaultdict(dict)
    for path in relative_paths:
        letters = re.sub(r"\d", "", path.lower())
        for word in _JOINED.finditer(letters):
            alike[letters.replace(word[0], "*")][path] = Split(_ROLE_OF[word[0]], word[0])
    found: dict[str, Split] = {}
    for group in alike.values():
        if {split.role for split in group.values()} > {"train"}:
            found |= group
    return found
