"""Works out the user's own split: from what the format declares, else from lists of images, folder names or tables."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from pipefit.detection.convert import kinds
from pipefit.detection.convert.tree import LIST_SUFFIXES, Tree, Unreadable, is_image_name, stem
from pipefit.records.findings import Findings, Kind, Place
from pipefit.records.splits import ROLES, Role, Split, is_split_name, split_of_name, split_of_path, splits_of_paths

NO_SPLIT = "data"

Claims = Iterable[tuple[str, Split]]  # An image, and a split that it is said to be in.

_OTHER_VOC_TASK = re.compile(r"ImageSets/(?!Main/)[^/]+/", re.IGNORECASE)


def assign_splits(tree: Tree, sources: Mapping[str, str], declared: Claims, findings: Findings) -> dict[str, str]:
    """Takes each image's annotation file and returns its split's name. Images that are left out have none."""
    claims = _by_image(declared, sources) or _by_image(_listed(tree, set(sources.values()), findings), sources)
    # Without a validation split, people point val at the training images, because their tool insists on one.
    trained = [image for image, splits in claims.items() if any(split.role == "train" for split in splits)]
    doubled = trained if all(any(split.role != "train" for split in claims[image]) for image in trained) else []
    for image in doubled:
        claims[image] = tuple(split for split in claims[image] if split.role != "eval")
    stated_roles = {split.role for splits in claims.values() for split in splits}
    by_image, by_source = (named_splits(map(posixpath.dirname, paths)) for paths in (sources, sources.values()))
    for image, source in sources.items():
        own = by_image[posixpath.dirname(image)] or by_source[posixpath.dirname(source)]
        if image not in claims and own and own.role not in stated_roles:
            claims[image] = (own,)
    claims = claims or _by_image(_tabled(tree, findings), sources)

    # An image in two splits stays in the more held-out one, so it is never trained on.
    chosen = {image: max(splits, key=lambda split: ROLES.index(split.role)) for image, splits in claims.items()}
    roles = {split.role for split in chosen.values()}
    shared = [image for image, splits in claims.items() if len({s.role for s in splits if s.label != "trainval"}) > 1]
    if doubled and (roles == {"train"} or ("train" not in roles and len(chosen) == len(sources))):
        _note(findings, kinds.SAME_SPLITS, doubled)
        chosen = {}
    else:
        _note(findings, kinds.VAL_IS_TRAIN, [image for image in doubled if chosen[image].role == "train"])
        _note(findings, kinds.IN_TWO_SPLITS, shared)
    if not chosen:
        return dict.fromkeys(sources, NO_SPLIT)

    names = _names(chosen.values())
    result = {image: names[split.role] for image, split in chosen.items()}
    rest = [image for image in sources if image not in chosen]
    # A lone folder called train may as well be a class, beside bus and car.
    if "train" not in roles or (roles == {"train"} and not stated_roles):
        _note(findings, kinds.UNSPLIT_TO_TRAIN, rest)
        result |= dict.fromkeys(rest, names["train"])
    else:
        _note(findings, kinds.UNSPLIT_LEFT_OUT, rest)
    return result


def named_splits(paths: Iterable[str]) -> dict[str, Split | None]:
    """The split that each path names. A lone `train` is one, but a `test_kits` around everything is not."""
    distinct = sorted(set(paths))
    splits = splits_of_paths(distinct) if distinct else []
    names = (name.removeprefix("instances_") for path in distinct for name in path.split("/"))
    if not any(splits) and any(map(is_split_name, names)):
        splits = list(map(split_of_path, distinct))
    return dict(zip(distinct, splits, strict=True))


def listed_images(tree: Tree, path: str, findings: Findings, expected: bool = True) -> list[str]:
    """The images in a list of names or paths. Unless it is `expected` to be one, the file may be something else."""
    images, missing = [], []
    for line in map(str.strip, tree.text(path).splitlines()):
        if line and not line.startswith("#"):
            found = next(filter(None, (tree.find_images(name, near=path) for name in _readings(line))), [])
            images += found
            if not found:
                missing.append(line)
    for line in missing if images or expected else ():
        findings.add(kinds.NOT_IN_FOLDER, Place(path), line)
    return images


def _readings(line: str) -> Iterator[str]:
    yield line
    # The name may be followed by VOC's 1 or -1 for a class, by the annotation's path, or by boxes.
    for name in (line.rsplit(maxsplit=1)[0], line.split()[0]):
        yield name.strip("\"',;").removesuffix(".xml")


def _listed(tree: Tree, label_files: set[str], findings: Findings) -> Claims:
    lists = {
        path: split
        for path in tree.files(*LIST_SUFFIXES)
        if (split := split_of_name(stem(path))) and not _OTHER_VOC_TASK.search(path)
        if path not in label_files and (not tree.has_image(stem(path)) or stem(path).lower() == split.label)
    }
    lists = {path: split for path, split in lists.items() if "imagesets/" in path.lower()} or lists
    # Beside train.txt, files such as cat_train.txt and train_val.txt (the class train) list the same images by class.
    plain = {path: split for path, split in lists.items() if re.sub(r"[\W\d_]", "", stem(path)).lower() == split.label}
    for path, split in (plain or lists).items():
        try:
            yield from ((image, split) for image in listed_images(tree, path, findings, expected=bool(plain)))
        except Unreadable as fault:
            findings.add(kinds.UNREADABLE, Place(path), str(fault))


def _tabled(tree: Tree, findings: Findings) -> Claims:
    """The last resort: image files named in train_labels.csv, test/list.txt and the like."""
    for path, split in named_splits(tree.files(".csv", ".tsv", *LIST_SUFFIXES)).items():
        try:
            cells = re.split(r"[,;\t\n]", tree.text(path)) if split else []
        except Unreadable as fault:
            findings.add(kinds.UNREADABLE, Place(path), str(fault))
            continue
        for name in filter(is_image_name, dict.fromkeys(cell.strip(" \"'") for cell in cells)):
            yield from ((image, split) for image in tree.find_images(name, near=path) if split)


def _note(findings: Findings, kind: Kind, images: list[str]) -> None:
    for image in images:
        findings.add(kind, Place(image))


def _by_image(claims: Claims, sources: Mapping[str, str]) -> dict[str, tuple[Split, ...]]:
    splits: dict[str, tuple[Split, ...]] = {}
    for image, split in claims:
        if image in sources:
            splits[image] = (*splits.get(image, ()), split)
    return splits


def _names(splits: Iterable[Split]) -> dict[Role, str]:
    """The user's commonest word for each role. What is left of trainval once val is taken out is train."""
    counts = Counter(splits)
    has_eval = any(split.role == "eval" for split in counts)
    names: dict[Role, str] = defaultdict(lambda: "train")
    for split, _ in reversed(counts.most_common()):
        if not (split.label == "trainval" and has_eval):
            names[split.role] = split.label
    return names
