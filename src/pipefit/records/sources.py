"""Works out which files a data location stands for."""

import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field

from pipefit.errors import UserError
from pipefit.records.findings import Findings
from pipefit.records.listing import (
    IMAGE_SUFFIX,
    File,
    is_pattern,
    kind_of,
    matching,
    normalised,
    one_file,
    split_pattern,
)
from pipefit.records.recognise import RecordFile, record_files
from pipefit.records.spans import Edition, explicit_splits
from pipefit.storage import scheme_of

_LABEL_MAP_SUFFIXES = (".pbtxt", ".pbtxt.txt", "label_map.txt", "labelmap.txt")
_ANNOTATION_SUFFIXES = (".xml", ".json", ".txt")


@dataclass
class Source:
    location: str
    files: list[RecordFile]
    label_maps: list[str]  # Candidates: other kinds of file end in .pbtxt too.
    findings: Findings
    folder: list[File] | None = None  # Everything in it, when the location is a folder that was searched.
    explicit: dict[str, list[RecordFile]] = field(default_factory=dict)  # The splits of an input_config.
    edition: Edition = field(default_factory=Edition)

    @property
    def may_have_annotations(self) -> bool:
        """Whether the directory has both images and files that could label them, with or without records."""
        names = [file.relative.lower() for file in self.folder or []]
        return any(map(IMAGE_SUFFIX.search, names)) and any(name.endswith(_ANNOTATION_SUFFIXES) for name in names)


def find_source(input_base: str, input_config: str | None = None, range_config: str | None = None) -> Source:
    """`input_base` is a folder, one file or a pattern. A path that exists as written is never a pattern."""
    if not input_base:
        raise UserError("The data location is empty. Give a folder, a record file or a pattern.")
    location = normalised(os.path.expanduser(input_base))
    findings = Findings()
    if input_config:
        matches, edition = explicit_splits(location, input_config, range_config)
        explicit = {name: record_files(files, findings) for name, files in matches.items()}
        found = [file for files in explicit.values() for file in files]
        return Source(location, found, _label_maps_near(found, location), findings, None, explicit, edition)
    if range_config:
        raise UserError("range_config needs an input_config whose patterns have {SPAN} or a date.")
    kind = kind_of(location)
    if kind == "directory":
        everything = matching(location)
        return Source(location, record_files(everything, findings), _label_maps(everything), findings, everything)
    if kind == "file":
        base, found = posixpath.dirname(location), record_files([one_file(location)], findings, certain=True)
    elif is_pattern(location):
        base, pattern = split_pattern(location)
        # As with a shell's `ls`, a folder that matches stands for what it holds.
        files = sorted({*matching(base, pattern), *matching(base, f"{pattern}/**")})
        if not files:
            raise UserError(f"{location} does not exist, and as a pattern it matches no file. Check the path.")
        found = record_files(files, findings)
    else:
        raise UserError(f"{location} does not exist. Give a folder, a record file or a pattern.")
    return Source(location, found, _label_maps_near(found, base), findings)


def input_files(
    input_base: str, input_config_json: str | None = None, range_config_json: str | None = None
) -> list[str]:
    """Every file whose content can affect the import. Where annotations may be read, that is all of them."""
    source = find_source(input_base, input_config_json, range_config_json)
    files = {*(file.location for file in source.files), *source.label_maps}
    if not source.files or source.may_have_annotations:
        files |= {file.location for file in source.folder or []}
    # One that cannot be opened is for the import to report, with whatever else is wrong.
    return sorted(file for file in files if scheme_of(file) or os.access(file, os.R_OK))


def _label_maps(files: Iterable[File]) -> list[str]:
    return [file.location for file in files if file.location.lower().endswith(_LABEL_MAP_SUFFIXES)]


def _label_maps_near(files: Iterable[RecordFile], base: str) -> list[str]:
    """Those in the files' own folders, and in the folders between these and `base`."""
    folders = {base}
    for file in files:
        folder = posixpath.dirname(file.location)
        while folder not in folders and folder.startswith(base):
            folders.add(folder)
            folder = posixpath.dirname(folder)
        folders.add(posixpath.dirname(file.location))
    return _label_maps(file for folder in sorted(folders) for file in matching(folder, "*"))
