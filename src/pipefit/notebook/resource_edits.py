"""Changes one step's entry in the resources file."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pipefit.errors import UserError
from pipefit.resources import SERVING, load_resources
from pipefit.resources.document import dotted, suggest
from pipefit.resources.problems import explain
from pipefit.resources.step import Entry
from pipefit.sizing.write_resources import write_values


def set_step(file: Path, profile: str | None, step: str, values: dict[str, Any]) -> None:
    """Of several profiles the last takes the values, since it is laid over the others."""
    resources, written = load_resources(file, profile), _as_read(values)
    known = [*resources.components, *[SERVING] * bool(resources.serving)]
    if step not in known:
        raise UserError(f"{file} has no step {step}. {suggest(step, known)}")
    try:
        Entry.model_validate(written)
    except ValidationError as errors:
        problems = (f"{dotted((step, *place))}: {problem}" for place, problem in map(explain, errors.errors()))
        raise UserError("\n".join([*problems, f"{file} was left as it is."])) from None
    layer = ("components",) if step in resources.components else ()
    if resources.profile:
        layer = ("profiles", resources.profile.rpartition(",")[2])  # type: ignore[assignment]
    write_values(file, {(*layer, step, key): value for key, value in written.items()})


def _as_read(value: Any) -> Any:
    """The file's reader takes every single value as text."""
    if isinstance(value, dict):
        return {str(key): _as_read(member) for key, member in value.items() if member is not None}
    if isinstance(value, list | tuple):
        return list(map(_as_read, value))
    return str(value).lower() if isinstance(value, bool) else str(value).strip()
