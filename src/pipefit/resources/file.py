"""The resources file: `components`, `serving`, and the `profiles` that are laid over them."""

import os
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pipefit.errors import UserError
from pipefit.resources.document import Document, Place, dotted, suggest
from pipefit.resources.problems import explain
from pipefit.resources.quantities import format_memory
from pipefit.resources.step import HELPER_RESOURCES, SERVING_RESOURCES, Entry, StepResources

SERVING = "serving"

_TOP: Place = ()
_COMPONENTS: Place = ("components",)
_SECTIONS = ("components", SERVING, "profiles")
_MAY_BE_BLANK = ("tolerations", "node_selector", "node_affinity")  # As when their items are commented out.

# Each layer of the file, by its place: ("components",), the top for `serving`, or ("profiles", name).
Layers = Mapping[Place, Mapping[str, Entry]]


@dataclass(frozen=True)
class Source:
    """Where a value is set, or where to add it."""

    key: str
    file: str
    line: int


class Resources:
    """A checked resources file with the chosen profiles applied. Made by `load_resources`."""

    def __init__(self, document: Document, layers: Layers, profiles: Sequence[str]) -> None:
        self.path = Path(document.file)
        self.profile = ",".join(profiles) or None
        self.profiles = [str(place[1]) for place in layers if place[1:]]  # All that the file defines.
        self._document = document
        self._layers = layers
        self._in_effect = [_COMPONENTS, _TOP, *(("profiles", name) for name in profiles)]
        # A pipeline may have a step of that name, and then a profile's entry is that step's.
        self._server_id = None if SERVING in layers[_COMPONENTS] else SERVING
        entries: dict[str, StepResources] = {}
        for place in self._in_effect:
            for step_id, entry in layers[place].items():
                default = SERVING_RESOURCES if step_id == self._server_id else HELPER_RESOURCES
                entries[step_id] = entry.laid_over(entries.get(step_id, default))
        self._entries = entries
        self.components: Mapping[str, StepResources] = {
            step_id: step for step_id, step in entries.items() if step_id != self._server_id
        }
        self.serving: StepResources | None = entries.get(SERVING) if self._server_id else None

    def of(self, step_id: str) -> StepResources:
        return self._entries.get(step_id, HELPER_RESOURCES)

    def source(self, step_id: str, field: str) -> Source:
        """Where the value in effect comes from. `field` is a key of the file, such as "memory"."""
        place = self._place(step_id, field)
        return Source(dotted(place), self._document.file, self._document.line(place))

    def check_components(self, required: Collection[str], optional: Collection[str] = ()) -> None:
        """Refuses a required step that has no entry, and an entry for a step that is in neither list."""
        for step_id in required:
            if step_id not in self._layers[_COMPONENTS]:
                remedy = f"Add one, such as `{step_id}: {{cpu: 1, memory: 2Gi}}`."
                self._document.complain(_COMPONENTS, f"{step_id} is in the pipeline and has no entry. {remedy}")
        known = [*required, *optional]
        for place, entries in self._layers.items():
            for step_id in entries:
                if step_id not in known and step_id != self._server_id:
                    misplaced = step_id == SERVING
                    remedy = "Put `serving` beside `components`, unindented." if misplaced else suggest(step_id, known)
                    self._document.complain((*place, step_id), f"the pipeline has no component '{step_id}'. {remedy}")
        self._document.raise_problems()

    def _place(self, step_id: str, field: str) -> Place:
        for place in reversed(self._in_effect):
            if getattr(self._layers[place].get(step_id, Entry()), field) is not None:
                return (*place, step_id, field)
        return (*(_TOP if step_id == self._server_id else _COMPONENTS), step_id, field)

    def _check_shared_memory(self) -> None:
        for step_id, step in self._entries.items():
            if (step.shared_memory_bytes or 0) >= step.memory_bytes:
                self._document.complain(
                    self._place(step_id, "shared_memory"),
                    f"shared memory counts as memory, and {step_id} has {format_memory(step.memory_bytes)} in all. "
                    f"Lower it, or raise {self.source(step_id, 'memory').key}.",
                )


def load_resources(path: str | os.PathLike[str], profile: str | None = None) -> Resources:
    """Reads and checks the whole file. `profile` is a name, or several with commas, laid over in that order."""
    file = Path(path).expanduser()
    document = Document(str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file))
    layers = _read_layers(document)
    plain = Resources(document, layers, [])
    defined = plain.profiles
    chosen = [name.strip() for name in unicodedata.normalize("NFKC", profile or "").split(",") if name.strip()]
    for name in chosen:
        if name not in defined:
            remedy = suggest(name, defined) if defined else "Add it under `profiles`, or run without a profile."
            document.complain(("profiles",), f"there is no profile '{name}'. {remedy}")
    resources = Resources(document, layers, [name for name in chosen if name in defined])
    for variant in (plain, *(Resources(document, layers, [n]) for n in defined), resources):
        variant._check_shared_memory()
    document.raise_problems()
    return resources


def _read_layers(document: Document) -> Layers:
    content = document.content
    if not isinstance(content, dict) or not content:
        raise UserError(
            f"{document.file}:1: expected `components:`, and under it a line for each component, "
            "such as `Trainer: {cpu: 2, memory: 3Gi}`."
        )
    for key in content:
        if key not in _SECTIONS and not key.startswith("x-"):
            document.complain((key,), f"unknown key. {suggest(key, _SECTIONS)} A component's name is indented.")
    if not content.get("components"):
        document.complain(_COMPONENTS, "no component is listed. Add each, such as `Trainer: {cpu: 2, memory: 3Gi}`.")
    layers = {_COMPONENTS: _read_entries(document, _COMPONENTS, content.get("components"))}
    layers[_TOP] = _read_entries(document, _TOP, {SERVING: content[SERVING]} if SERVING in content else {})
    for name, entries in _mapping(document, ("profiles",), content.get("profiles")).items():
        layers["profiles", name] = _read_entries(document, ("profiles", name), entries)
    _check_serving(document, layers)
    return layers


def _check_serving(document: Document, layers: Layers) -> None:
    if SERVING in layers[_COMPONENTS]:
        if layers[_TOP]:
            document.complain((*_COMPONENTS, SERVING), "this name is also the server's entry. Keep one of the two.")
        return
    for place, entries in layers.items():
        for key in ("retries", "timeout"):
            if getattr(entries.get(SERVING), key, None):
                problem = "a server runs until it is deleted, and is restarted as often as it stops. Remove this key."
                document.complain((*place, SERVING, key), problem)


def _read_entries(document: Document, layer: Place, content: Any) -> dict[str, Entry]:
    entries = {}
    for step_id, given in _mapping(document, layer, content).items():
        keys = {} if given is None else given
        try:
            entries[step_id] = Entry.model_validate(keys)
        except ValidationError as errors:
            for place, problem in map(explain, errors.errors()):
                document.complain((*layer, step_id, *place), problem)
        if not isinstance(keys, dict):
            continue
        for key, value in keys.items():
            if value is None and key in Entry.model_fields and key not in _MAY_BE_BLANK:
                document.complain((*layer, step_id, key), f"{key} has no value. Give it one, or remove the key.")
        for key, example in (("cpu", "1"), ("memory", "2Gi")):
            if layer in (_COMPONENTS, _TOP) and key not in keys:
                document.complain((*layer, step_id), f"{key} is missing. Add it, as in `{key}: {example}`.")
    return entries


def _mapping(document: Document, place: Place, content: Any) -> dict[str, Any]:
    if content and not isinstance(content, dict):
        document.complain(place, "expected names, each followed by a colon and its keys. Remove any leading '-'.")
    return content if isinstance(content, dict) else {}
