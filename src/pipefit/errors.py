"""The one error that users see without a traceback."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pipefit.redaction import redact_uri_credentials, redact_variable_values

TFX_GLIBC = (2, 39)
NEWEST_PYTHON = {"pipeline": (3, 13), "serve": (3, 14), "kafka": (3, 14)}  # That TFX and ONNX Runtime have wheels for.
EXIT_INTERRUPTED = 130  # As a shell reports Ctrl-C. docs/commands.md lists the exit codes.


class UserError(Exception):
    """A mistake that the user can fix. The message says what happened, where, and what to do."""

    def __str__(self) -> str:
        """Messages quote URIs and other libraries' errors, either of which may contain credentials."""
        return redact_uri_credentials(redact_variable_values(super().__str__()))

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of the traceback."""
        return str(self).splitlines()


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """Ends the program on a user's mistake or Ctrl-C, with the message and no traceback."""
    from pipefit.repeated_options import check_program_options

    check_program_options()
    try:
        yield
    except UserError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(EXIT_INTERRUPTED)


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    """Around imports that one of pipefit's extras provides: a missing module becomes advice on how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] == "pipefit":
            raise
        missing = error.name or "a module"
        advice = UserError(f"This needs pipefit's `{name}` extra: {missing} is not installed.\n{_remedy(name)}")
        usual = sys.excepthook  # A runner meets this among its imports, before it can catch anything.
        sys.excepthook = lambda *raised: print(advice, file=sys.stderr) if raised[1] is advice else usual(*raised)
        raise advice from None


def _remedy(extra: str) -> str:
    import platform

    in_a_project = "Put ./run before the command, in a project that `pipefit init DIR` made"
    library, version = platform.libc_ver()
    if extra == "pipeline" and library == "glibc" and tuple(map(int, version.split(".")[:2])) < TFX_GLIBC:
        return f"{in_a_project}. pip cannot install TFX here: this system's glibc {version} is too old."
    if extra in NEWEST_PYTHON and sys.version_info[:2] > NEWEST_PYTHON[extra]:
        python = "{}.{}".format(*NEWEST_PYTHON[extra])
        return f"{in_a_project}, or install pipefit with this extra on Python {python}, the newest that it runs on."
    return f"{in_a_project}, or install the extra here:\n  {shlex.join(install_command(extra))}"


def install_command(extra: str) -> list[str]:
    """Names the extra's libraries and not pipefit, which is on no index and whose wheel or clone may be gone."""
    from importlib import metadata, util

    marked = (line.partition(";") for line in metadata.requires("pipefit") or ())
    libraries = [library.strip() for library, _, marker in marked if f"extra == '{extra}'" in marker]
    if util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", *libraries]
    return ["uv", "pip", "install", "--python", sys.executable, *libraries]
