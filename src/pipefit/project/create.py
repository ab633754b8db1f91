"""Writes a new project, whole or not at all, and over nothing."""

import os
from contextlib import ExitStack
from pathlib import Path

from pipefit.errors import UserError
from pipefit.project.contents import TEMPLATE
from pipefit.project.wheel import own_files, pack

# ./run would rebuild the one, and could not choose between the other and ours.
TAKEN_OVER = (".venv", "vendor/pipefit-*.whl")
MOST_NAMED = 5


def create_project(folder: Path) -> None:
    files = _project_files()
    try:
        _refuse_what_is_in_the_way(folder, files)
        _write(folder, files)
    except OSError as error:
        raise UserError(
            f"Cannot write {error.filename or folder}: {error.strerror}. Nothing was left there. Name another folder."
        ) from None


def _project_files() -> dict[str, bytes]:
    own = own_files()
    files = {name.removeprefix(f"{TEMPLATE}/"): own[name] for name in own if name.startswith(f"{TEMPLATE}/")}
    if "run" not in files:
        raise UserError("This pipefit was built without the template, as for an image. Install it from a full clone.")
    name, wheel = pack(own)
    return files | {f"vendor/{name}": wheel}


def _refuse_what_is_in_the_way(folder: Path, files: dict[str, bytes]) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserError(f"{folder} exists and is not a folder. Name a new or empty folder.")
    folders = {folder / parent for name in files for parent in Path(name).parents}
    taken = {folder / name for name in files} | {path for path in folders if not path.is_dir()}
    taken |= {path for pattern in TAKEN_OVER for path in folder.glob(pattern)}
    if names := sorted(str(path.relative_to(folder)) for path in taken if os.path.lexists(path)):
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        raise UserError(
            f"{folder} already has {', '.join(names[:MOST_NAMED])}{more}, which the project would replace. "
            "Nothing was written. Name a new or empty folder."
        )


def _write(folder: Path, files: dict[str, bytes]) -> None:
    with ExitStack() as undo:
        for name, content in files.items():
            path = folder / name
            for parent in reversed(path.parents):
                if not parent.exists():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            mode = 0o777 if content.startswith(b"#!") else 0o666
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            undo.callback(path.unlink)
            with open(descriptor, "wb") as file:
                file.write(content)
        undo.pop_all()
