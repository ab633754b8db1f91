"""HTML for a notebook's cells. It carries its own styles and images, and has no scripts."""

import sys
from dataclasses import dataclass
from typing import Any

from pipefit.report.page import templates


@dataclass(frozen=True, repr=False)
class View:
    html: str
    text: str
    """For a front end that shows no HTML."""

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self.text


def view(macro: str, *arguments: Any, text: str) -> View:
    """Calls a macro of views.html."""
    macros: Any = templates("pipefit.notebook").get_template("views.html").module
    return View(str(macros.framed(getattr(macros, macro)(*arguments))), text)


def in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class LiveOutput:
    """One place in the running cell, drawn again when what it shows changes."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._shown: View | None = None

    def show(self, current: View) -> None:
        if current == self._shown:
            return
        self._shown = current
        if not in_notebook():
            print(current.text, flush=True)
        elif self._handle:
            self._handle.update(current)
        else:
            self._handle = sys.modules["IPython"].display.display(current, display_id=True)


class Interrupted(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        return [str(self)]
