"""Gives TFX's own `tfx` command working handlers, without changing a file of TFX's.

The command has no plug-ins. So pipefit.pth, which Python reads as it starts, calls `install` if the program is `tfx`,
and imports nothing in any other program.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

from pipefit.errors import UserError

FACTORY = "tfx.tools.cli.handler.handler_factory"
TEMPLATES = "tfx.tools.cli.handler.template_handler"


class Deferred(ModuleType):
    """Holds a module's place until something in it is used. TFX's handlers load TensorFlow and Beam on import."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.real(), name)

    def real(self) -> ModuleType:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return importlib.import_module(self.__name__)


class Factory(Deferred):
    def create_handler(self, flags: dict[str, Any]) -> Any:
        from pipefit.repeated_options import check_program_options
        from pipefit.tfx_command.engines import handler_for

        check_program_options()
        return handler_for(flags) or self.real().create_handler(flags)


def install() -> None:
    sys.modules[FACTORY] = Factory(FACTORY)
    sys.modules[TEMPLATES] = Deferred(TEMPLATES)
    usual = sys.excepthook

    def without_traceback(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if isinstance(error, UserError):
            print(error, file=sys.stderr)
        elif kind is ValueError and str(error).startswith("Runtime parameter should be"):  # Before any handler.
            print("A --runtime-parameter has no `=`. Write it as --runtime-parameter=NAME=VALUE.", file=sys.stderr)
        else:
            usual(kind, error, traceback)

    sys.excepthook = without_traceback
