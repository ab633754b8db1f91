"""How a step speaks to the user. The lines go to its log, where the local runner picks them out."""

import json
from typing import Any

PROGRESS, NOTICE = "pipefit progress: ", "pipefit notice: "


def report_progress(text: str) -> None:
    """Replaces what is shown beside the running step."""
    print(PROGRESS + text, flush=True)


def notify(text: str) -> None:
    """Prints one line that stays on the user's screen."""
    print(NOTICE + text, flush=True)


def set_fact(artifact: Any, name: str, value: Any) -> None:
    """Keeps a result with its artifact, so that a cached step can still show it. JSON text survives every store."""
    artifact.set_string_custom_property(name, json.dumps(value))


def get_fact(artifact: Any, name: str, default: Any = None) -> Any:
    return json.loads(artifact.get_string_custom_property(name)) if artifact.has_custom_property(name) else default
