"""Fills a project's frozen settings from PIPEFIT_* variables."""

import dataclasses
import difflib
import os
import shlex
from typing import Annotated, Any, Self

from pydantic import AfterValidator, TypeAdapter, ValidationError

from pipefit.errors import UserError
from pipefit.redaction import redact_value


def _with_closed_quotes(text: str) -> str:
    shlex.split(text)
    return text


CommandLine = Annotated[str, AfterValidator(_with_closed_quotes)]


def variable(setting: str) -> str:
    return f"PIPEFIT_{setting.upper()}"


def _refuse_misspelt(known: list[str]) -> None:
    """Only near misses, since the runners and a user's own code have PIPEFIT_ variables too."""
    for name in sorted(os.environ.keys() - set(known)):
        for meant in difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.92):
            raise UserError(f"There is no setting {name}. Did you mean {meant}?")


@dataclasses.dataclass(frozen=True)
class BaseSettings:
    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """An override that is not None beats the variable, which beats the default. An empty variable is unset."""
        names = [field.name for field in dataclasses.fields(cls)]
        if unknown := overrides.keys() - set(names):
            raise UserError(f"There is no setting {min(unknown)}. The settings are: {', '.join(names)}.")
        _refuse_misspelt([variable(name) for name in names])
        given = {name: value for name, value in overrides.items() if value is not None}
        values = {name: os.environ[variable(name)] for name in names if os.environ.get(variable(name))} | given
        try:
            return TypeAdapter(cls).validate_python(values)
        except ValidationError as error:
            lines = []
            for problem in error.errors():
                name = str(problem["loc"][0])
                value = redact_value(problem["input"], name)
                lines.append(f"{name if name in given else variable(name)} is {value!r}. {problem['msg']}.")
            raise UserError("\n".join(lines)) from None
