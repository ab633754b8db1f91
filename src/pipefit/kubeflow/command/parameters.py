"""Turns the text of --runtime-parameter into the types that the pipeline declares."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import FiniteFloat, Json, TypeAdapter, ValidationError

from pipefit.errors import UserError
from pipefit.redaction import contains_secret

_TYPES: dict[str, tuple[Any, str]] = {
    "STRING": (str, "text"),
    "NUMBER_INTEGER": (int, "a whole number"),
    "NUMBER_DOUBLE": (FiniteFloat, "a number"),
    "BOOLEAN": (bool, "true or false"),
    "LIST": (Json[list[Any]], "a JSON list"),
    "STRUCT": (Json[dict[str, Any]], "a JSON object"),
}
LARGEST_EXACT_INTEGER = 2**53


def typed_parameters(spec: Mapping[str, Any], given: Mapping[str, str]) -> dict[str, Any]:
    declared = spec["root"].get("inputDefinitions", {}).get("parameters", {})
    if unknown := given.keys() - declared.keys():
        known = f"It has: {', '.join(sorted(declared))}." if declared else "It has none."
        raise UserError(f"The pipeline has no runtime parameter '{min(unknown)}'. {known}")
    for name, parameter in declared.items():
        if name not in given and "defaultValue" not in parameter and not parameter.get("isOptional"):
            raise UserError(f"The runtime parameter '{name}' has no default. Add --runtime-parameter={name}=VALUE.")
    return {name: _typed(name, text, declared[name]["parameterType"]) for name, text in given.items()}


def _typed(name: str, text: str, declared_type: str) -> Any:
    if contains_secret(text, name):
        raise UserError(
            f"The runtime parameter '{name}' would put a secret into the run's record. "
            "Pass it to the step from a Kubernetes secret, with the `secret_as_environment` modifier."
        )
    kind, wanted = _TYPES[declared_type]
    try:
        value = TypeAdapter(kind).validate_python(text)
        json.dumps(value, allow_nan=False)
    except (ValidationError, ValueError):
        raise UserError(f"The runtime parameter '{name}' must be {wanted}, and is {text!r}.") from None
    if kind is int and abs(value) > LARGEST_EXACT_INTEGER:
        raise UserError(f"The runtime parameter '{name}' is too large: Kubeflow rounds whole numbers above 2**53.")
    return value
