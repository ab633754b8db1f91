"""Keeps secrets out of the package, which whoever can see a pipeline in Kubeflow can read."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pipefit.errors import UserError
from pipefit.redaction import contains_secret, is_secret, redact_uri_credentials
from pipefit.steps.script import texts_in
from pipefit.steps.step import Step

_REMEDY = "Keep it in a Kubernetes secret, and add `secret_as_environment` or `s3_access` to the modifiers."
_SHORTEST_INSIDE = 6  # A shorter value turns up inside other text by chance.


def check_no_secrets(step: Step, environment: Mapping[str, str], pod_metadata: Mapping[str, Any]) -> None:
    """`pod_metadata` holds the pod's labels and annotations."""
    entries = [
        *step.properties.items(),
        *((name, each.default) for key, each in step.parameters.items() for name in (key, each.name)),
        *((key, [output.properties, output.custom_properties]) for key, output in step.outputs.items()),
        *step.beam_options.items(),
        ("beam_pipeline_args", step.beam_args),  # `beam_options` keeps only the last value of a repeated option.
        *environment.items(),
        *(entry for values in pod_metadata.values() for entry in values.items()),
    ]
    for name, value in entries:
        if contains_secret(value, name):
            raise UserError(f"{step.id}'s {name} would put a secret into the package. {_REMEDY}")


def secrets_in_script(step: Step, values: Iterable[tuple[str, Any]]) -> Iterator[str]:
    """Names, and never shows, the secrets in what a step takes from the runner script. `values` are its named ones."""
    texts = texts_in(step.script)
    for name, value in os.environ.items():
        if is_secret(name, value):
            holders = texts if len(value) >= _SHORTEST_INSIDE else texts & {value}
            if any(value in text for text in holders):
                yield f"the value of ${name}"
    if any(redact_uri_credentials(text) != text for text in texts):
        yield "an address with a password"
    for name, value in values:
        if _contains_secret_string(value, name):
            yield name


def _contains_secret_string(value: Any, name: str) -> bool:
    """Skips other objects, which may be cyclic or not comparable. `named_values` also lists what they contain."""
    if isinstance(value, list | tuple):
        return contains_secret([item for item in value if isinstance(item, str)], name)
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    return isinstance(text, str) and contains_secret(text, name)
