"""Puts pydantic's findings into words that say what to change."""

import re
from collections.abc import Mapping
from typing import Any

from pipefit.resources.document import Place, suggest
from pipefit.resources.placement import NodeAffinity, NodePreference, NodeRequirement, Toleration
from pipefit.resources.step import Entry

_KEYS_UNDER = {
    "tolerations": [*Toleration.model_fields, "tolerationSeconds"],
    "node_affinity": list(NodeAffinity.model_fields),
    "required": list(NodeRequirement.model_fields),
    "preferred": list(NodePreference.model_fields),
}
_EXAMPLES = {
    "tolerations": "tolerations: [{key: dedicated, value: ml, effect: NoSchedule}]",
    "node_selector": "node_selector: {pool: gpu}",
    "node_affinity": "node_affinity: {required: [{key: pool, operator: In, values: [a, b]}]}",
}
_POD_SPEC_KEYS = {"resources", "requests", "limits"}


def explain(error: Mapping[str, Any]) -> tuple[Place, str]:
    """Where, inside one component's entry, a validation error lies, and what to tell the user."""
    place = tuple(part for part in error["loc"] if part != "[key]")
    given, context = error["input"], error.get("ctx", {})
    example = _EXAMPLES.get(place[0] if place else "", "{cpu: 1, memory: 2Gi, gpu: 0}")
    match error["type"]:
        case "value_error":
            return place, str(context["error"])
        case "extra_forbidden":
            return place, _unknown_key(place)
        case "literal_error":
            return place, f"'{given}' is not allowed here. " + suggest(
                str(given), re.findall(r"'(\w+)'", context["expected"])
            )
        case "missing":
            return place, f"this key is missing. Add it, as in {example}."
        case "int_parsing" | "int_type" | "int_parsing_size":
            return place, f"'{given}' is not a whole number. Write one, such as 0 or 1."
        case "greater_than_equal" | "less_than_equal" | "less_than":
            return place, f"{given} is out of range. {error['msg'].replace('Input should be', 'Make it')}."
    wanted = {"tuple_type": "a list", "string_type": "a single value"}.get(error["type"], "keys with values")
    return place, f"expected {wanted}. Write it like {example}."


def _unknown_key(place: Place) -> str:
    *parents, key = (part for part in place if isinstance(part, str))
    if key in _POD_SPEC_KEYS:
        return "unknown key. Put cpu and memory directly under the component; requests and limits follow from them."
    if ":" in key:
        return "unknown key. Put a space after the colon."
    if parents and key in _KEYS_UNDER[parents[-1]]:
        return "this is given in two spellings. Keep one of them."
    return "unknown key. " + suggest(key, _KEYS_UNDER[parents[-1]] if parents else list(Entry.model_fields))
