"""TFX's input_config and range_config: patterns below the data folder, which may hold a span, a date and a version."""

import datetime
import json
import posixpath
import re
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from pipefit.errors import UserError
from pipefit.records.listing import File, list_directories, matching, normalised

_SPEC = re.compile(r"\{(SPAN|VERSION|YYYY|MM|DD)(?::([^}]*))?\}")
_DATE_WIDTHS = {"YYYY": 4, "MM": 2, "DD": 2}
_EPOCH = datetime.date(1970, 1, 1)
_GLOB_AS_REGEX = {"**": ".*", "*": "[^/]*", "?": "[^/]"}


class Edition(NamedTuple):
    span: int = 0
    version: int | None = None


def read_config(text: str | None) -> dict[str, Any]:
    """One of TFX's messages in its JSON form, which may spell a field in either of two ways."""

    def in_snake_case(fields: dict[str, Any]) -> dict[str, Any]:
        return {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in fields.items()}

    return json.loads(text or "{}", object_hook=in_snake_case)


def explicit_splits(base: str, input_config: str, range_config: str | None) -> tuple[dict[str, list[File]], Edition]:
    """The files of each split, for the span that is asked for or else the latest, in its latest version."""
    splits = read_config(input_config).get("splits", [])
    patterns = {split.get("name"): split.get("pattern") for split in splits}
    if not patterns or len(patterns) < len(splits) or not all([*patterns, *patterns.values()]):
        raise UserError("input_config needs at least one split, each with a pattern and a name of its own.")
    span = _wanted_span(range_config)
    if span is not None and not any(map(_SPEC.search, patterns.values())):
        raise UserError("range_config asks for a span, but no pattern in input_config has {SPAN} or a date.")
    chosen = {name: _latest(base, pattern, span) for name, pattern in patterns.items()}
    editions = {edition for edition, _ in chosen.values()}
    if len(editions) > 1:
        each = "; ".join(f"{name} has {_describe(edition)}" for name, (edition, _) in chosen.items())
        raise UserError(f"The splits under {base} must share their latest span and version, but {each}.")
    return {name: files for name, (_, files) in chosen.items()}, editions.pop()


def describe_span(base: str, input_config: str, range_config: str | None) -> tuple[str, list[str]] | None:
    """Describes the span that is read, and each newer one that is skipped because no file in it matches.

    Returns None if no pattern has a span or a date.
    """
    patterns = [split.get("pattern", "") for split in read_config(input_config).get("splits", [])]
    if not any(map(_SPEC.search, patterns)):
        return None
    base = normalised(base)
    edition, is_dated = explicit_splits(base, input_config, range_config)[1], "{YYYY" in patterns[0]
    is_span_fixed = _wanted_span(range_config) is not None
    skipped = {
        other: directory
        for pattern in patterns
        for other, directory in _list_edition_directories(base, pattern).items()
        if (other.span > edition.span and not is_span_fixed)
        or (other.span == edition.span and (other.version or 0) > (edition.version or 0))
    }
    versioned_spans = {other.span for other in skipped if other.version is not None}
    return _describe(edition, is_dated), [
        f"{_describe(other, is_dated)} in {directory}"
        for other, directory in skipped.items()
        if other.version is not None or other.span not in versioned_spans
    ]


def _list_edition_directories(base: str, pattern: str) -> dict[Edition, str]:
    """The outermost directory of each span and of each version, with or without files."""
    directories: dict[Edition, str] = {}
    base, pattern = _split_fixed_prefix(base, pattern)
    for separator in re.finditer("/", pattern):
        prefix = pattern[: separator.start()]
        names = {name for name, _ in _SPEC.findall(prefix)}
        if "SPAN" in names or names >= _DATE_WIDTHS.keys():
            for relative in list_directories(base, _as_glob(prefix)):
                if match := _as_regex(prefix).fullmatch(relative):
                    location = posixpath.join(base, relative)
                    with suppress(UserError):  # A directory whose date is invalid is no span.
                        directories.setdefault(_edition(match.groupdict(), location), location)
    return directories


def _split_fixed_prefix(base: str, pattern: str) -> tuple[str, str]:
    """Moves the leading directories that have no wildcard from `pattern` to `base`."""
    fixed = re.match(r"([^*?\[{]*/)?", pattern)[0]  # type: ignore[index]
    return normalised(posixpath.join(base, fixed)), pattern.removeprefix(fixed)


def _as_glob(pattern: str) -> str:
    return re.sub(rf"\**(?:{_SPEC.pattern}\**)+", "*", pattern)


def _wanted_span(range_config: str | None) -> int | None:
    config = read_config(range_config)
    if (static := config.get("static_range")) is not None:
        first, last = (int(static.get(f"{end}_span_number", 0)) for end in ("start", "end"))
        if first != last:
            raise UserError(f"ImportExampleGen reads one span, but range_config asks for {first} to {last}.")
        return first
    rolling = config.get("rolling_range")
    if rolling is not None and (int(rolling.get("num_spans", 0)) != 1 or int(rolling.get("start_span_number", 0))):
        raise UserError("ImportExampleGen reads one span: a rolling_range needs num_spans 1 and no start_span_number.")
    return None


def _latest(base: str, pattern: str, span: int | None) -> tuple[Edition, list[File]]:
    _check_specs(pattern)
    whole = posixpath.join(base, pattern)
    folder, pattern = _split_fixed_prefix(base, pattern)
    editions: dict[Edition, list[File]] = {}
    regex = _as_regex(pattern)
    for file in matching(folder, _as_glob(pattern)):
        if (match := regex.fullmatch(file.relative)) and (edition := _edition(match.groupdict(), file.location)):
            editions.setdefault(edition, []).append(file)
    latest = max((edition for edition in editions if span in (None, edition.span)), default=None)
    if latest is None:
        wanted = "" if span is None else f" for span {span}"
        raise UserError(f"No file matches {whole}{wanted}. Check the pattern in input_config.")
    return latest, editions[latest]


def _check_specs(pattern: str) -> None:
    specs = _SPEC.findall(pattern)
    counts = Counter(name for name, _ in specs)
    kinds = counts.keys() - {"VERSION"}
    widths_hold = all(not width or (width.isdecimal() and int(width) > 0) for _, width in specs)
    if specs and not (max(counts.values()) == 1 and kinds in ({"SPAN"}, set(_DATE_WIDTHS)) and widths_hold):
        raise UserError(
            f"Cannot use the pattern {pattern}. It may hold either one {{SPAN}} or one each of {{YYYY}}, {{MM}} and "
            "{DD}, and with them one {VERSION}. A width is a positive number, as in {SPAN:3}."
        )


def _as_regex(pattern: str) -> re.Pattern[str]:
    def translate(token: re.Match[str]) -> str:
        if token[1]:
            width = token[2] or _DATE_WIDTHS.get(token[1])
            return rf"(?P<{token[1]}>[0-9]{f'{{{width}}}' if width else '+'})"
        if len(token[0]) > 2:  # A character class, which the listing has matched already.
            return f"(?:[^/]|{re.escape(token[0])})"
        return _GLOB_AS_REGEX.get(token[0]) or re.escape(token[0])

    # A wildcard takes as little as it can, so that `*{SPAN}` reads the whole number.
    regex = re.sub(rf"{_SPEC.pattern}|\[[^\]]+\]|\*\*|.", translate, pattern)
    return re.compile(regex.replace(".*/", "(?:.*/)?").replace("[^/]*", "[^/]*?"))


def _edition(numbers: dict[str, str], location: str) -> Edition:
    span = int(numbers.get("SPAN", 0))
    if "YYYY" in numbers:
        try:
            day = datetime.date(*(int(numbers[name]) for name in _DATE_WIDTHS))
        except ValueError as error:
            raise UserError(f"The date in {location} is not valid: {error}. Rename it.") from None
        span = (day - _EPOCH).days
    return Edition(span, int(numbers["VERSION"]) if "VERSION" in numbers else None)


def _describe(edition: Edition, is_dated: bool = False) -> str:
    date = f" ({_EPOCH + datetime.timedelta(edition.span)})" if is_dated else ""
    return f"span {edition.span}{date}" + ("" if edition.version is None else f", version {edition.version}")
