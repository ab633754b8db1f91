"""Rejects request parameters that the server would otherwise ignore. No message quotes a parameter's value."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from pipefit.serving.server.refusal import bad_request

MAX_NAME_LENGTH = 40
MAX_PARAMETER_COUNT = 64
_SCOPE_BY_PARAMETER = {"binary_data_output": "request", "binary_data_size": "input", "binary_data": "output"}
_REMEDY_BY_UNSUPPORTED_PARAMETER = {
    "min_score": "Tensors hold every detection: filter them by `scores`, or POST the image to /predict?min_score=S.",
    "classification": "Read the `class_names` and `scores` outputs.",
    "shared_memory_region": "Send the data in the request.",
}


def check_query(query: Iterable[tuple[str, str]], allowed: Sequence[str]) -> None:
    names = [name for name, _ in query]
    for name in names:
        if name not in allowed:
            accepted = ", ".join(allowed) or "none"
            raise bad_request(f"Unknown query parameter {name[:MAX_NAME_LENGTH]!r}. This route accepts: {accepted}.")
        if names.count(name) > 1:
            raise bad_request(f"The query parameter {name!r} is repeated. Give it once.")


def check_protocol_parameters(names: Iterable[str], scope: str) -> None:
    """Checks the `parameters` of a `scope`: "request", "input" or "output".

    The protocol lets clients add parameters of their own, so a name is rejected only if it resembles a known one.
    """
    for count, name in enumerate(names, start=1):
        if count > MAX_PARAMETER_COUNT:
            raise bad_request(f"The {scope} has more than {MAX_PARAMETER_COUNT} parameters.")
        known = _find_similar_name(name, [*_SCOPE_BY_PARAMETER, *_REMEDY_BY_UNSUPPORTED_PARAMETER])
        if known is None or _SCOPE_BY_PARAMETER.get(name) == scope:
            continue
        expected = next(key for key, value in _SCOPE_BY_PARAMETER.items() if value == scope)
        remedy = _REMEDY_BY_UNSUPPORTED_PARAMETER.get(known, f"Did you mean {expected!r}?")
        raise bad_request(f"The {scope} parameter {name[:MAX_NAME_LENGTH]!r} is not supported. {remedy}")


def check_extra_fields(names: Iterable[str], fields: Sequence[str]) -> None:
    """Rejects a JSON field in `names` that is a misspelling of one of `fields`, or a misplaced parameter."""
    for name in names:
        if known := _find_similar_name(name, [*fields, *_SCOPE_BY_PARAMETER, *_REMEDY_BY_UNSUPPORTED_PARAMETER]):
            remedy = f"Did you mean {known!r}?" if known in fields else "It belongs in `parameters`."
            remedy = _REMEDY_BY_UNSUPPORTED_PARAMETER.get(known, remedy)
            raise bad_request(f"The field {name[:MAX_NAME_LENGTH]!r} is not supported. {remedy}")


def _find_similar_name(name: str, known_names: Sequence[str]) -> str | None:
    normalized = name[:MAX_NAME_LENGTH].lower().replace("-", "_")
    return next(iter(get_close_matches(normalized, known_names, n=1, cutoff=0.85)), None)
