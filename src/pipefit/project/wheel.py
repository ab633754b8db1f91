"""Packs the running pipefit into a wheel again. That needs no network, nor the file or clone that it came from."""

import base64
import csv
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from pipefit.project.contents import template_files

PACKAGE = Path(__file__).resolve().parent.parent
NOT_THE_INSTALLERS = ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE")


def own_files() -> dict[str, bytes]:
    """The library and the template, by their names in a wheel."""
    files = {
        file.relative_to(PACKAGE.parent).as_posix(): file
        for file in PACKAGE.rglob("*")
        if file.is_file() and file.parent.name != "__pycache__"
    }
    if hook := files.pop("pipefit/tfx_command/pipefit.pth", None):  # An editable install: do what the build would.
        files |= template_files(PACKAGE.parent.parent)
    files["pipefit.pth"] = hook or PACKAGE.parent / "pipefit.pth"
    return {name: file.read_bytes() for name, file in sorted(files.items())}


def pack(files: dict[str, bytes]) -> tuple[str, bytes]:
    """The wheel's file name and its content, which is the same every time."""
    installed = metadata.distribution("pipefit")
    stem = f"pipefit-{installed.version}"
    about = {name: text for name in NOT_THE_INSTALLERS if (text := installed.read_text(name))}
    files = files | {f"{stem}.dist-info/{name}": text.encode() for name, text in about.items()}

    record_name, record = f"{stem}.dist-info/RECORD", io.StringIO()
    rows = [(name, _digest(content), len(content)) for name, content in files.items()]
    csv.writer(record).writerows([*rows, (record_name, "", "")])
    files[record_name] = record.getvalue().encode()

    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", wheel.getvalue()


def _digest(content: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
