"""A model repository for Triton's Python backend. Each version carries the code that serves it."""

import filecmp
import re
import shutil
import zipfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pipefit
from pipefit.errors import UserError
from pipefit.serving import wire
from pipefit.serving.exports.files import staging, write_stamped
from pipefit.serving.loading import find_model, local_copy
from pipefit.versions import ONNX_FILE

CODE = "pipefit.zip"
LIBRARIES = ("google-crc32c", "onnxruntime", "pillow", "protobuf", "psutil", "zlib-ng")
_TYPES = {"BYTES": "TYPE_STRING", "FP32": "TYPE_FP32", "INT32": "TYPE_INT32"}


@dataclass(frozen=True)
class Exported:
    version: Path
    is_new: bool
    kept: list[Path]  # Files that the user has edited.
    newest: int  # The version that Triton serves by default.


def onnx_version(model_dir: str) -> str:
    """The version that `model_dir` stands for. Neither the serving image nor Triton's has TensorFlow."""
    with local_copy(version := find_model(model_dir)) as copy:  # It verifies the checksum.
        if not Path(copy, ONNX_FILE).exists():
            raise UserError(f"{version} has no {ONNX_FILE}. Run the pipeline again to push a model that has one.")
    return version


def export_repository(model_dir: str, repository: Path, name: str) -> Exported:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise UserError(f"'{name}' cannot name a model in Triton. Use letters, digits, '-', '_' and '.'.")
    source, folder = onnx_version(model_dir), repository / name
    visible = [entry for entry in folder.glob("*") if not entry.name.startswith(".")]
    if visible and not any(folder.glob(f"*/{CODE}")):
        raise UserError(f"{folder} holds files that pipefit did not export. Give another folder, or another --name.")
    number = Path(source).name
    version = folder / (str(int(number)) if re.fullmatch(r"0*[1-9][0-9]{0,17}", number) else "1")
    with local_copy(source) as copy:
        model = Path(copy, ONNX_FILE)
        if source != model_dir:  # A serving directory, whose newest version must be the one that Triton serves.
            version = _choose_highest_version(model, version)
        is_new = _add_version(model, version)
    files = {folder / "config.pbtxt": model_config(), folder / "requirements.txt": requirements()}
    kept = [file for file, text in files.items() if not write_stamped(file, text)]
    return Exported(version, is_new, kept, max(int(each.name) for each in folder.iterdir() if each.name.isdecimal()))


def _choose_highest_version(model: Path, version: Path) -> Path:
    """`version`, unless the repository has a higher one, as after a rollback."""
    numbers = [int(entry.name) for entry in version.parent.glob("*") if entry.name.isdecimal()]
    if not numbers or max(numbers) <= int(version.name):
        return version
    highest = version.with_name(str(max(numbers)))
    is_current = (highest / ONNX_FILE).exists() and filecmp.cmp(model, highest / ONNX_FILE, shallow=False)
    return highest if is_current else version.with_name(str(max(numbers) + 1))


def _add_version(model: Path, version: Path) -> bool:
    if version.exists():
        if (version / CODE).exists() and filecmp.cmp(model, version / ONNX_FILE, shallow=False):
            return False
        raise UserError(f"{version} holds another model, and was left as it is. Remove it, or give another --name.")
    package = Path(pipefit.__file__).parent
    with staging(version) as draft:
        draft.mkdir()
        shutil.copyfile(model, draft / ONNX_FILE)
        shutil.copyfile(Path(__file__).with_name("triton_model.py"), draft / "model.py")
        with zipfile.ZipFile(draft / CODE, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as code:
            for module in sorted(package.rglob("*.py")):
                code.write(module, module.relative_to(package.parent))
    return True


def model_config() -> str:
    """It has no name, so Triton takes the folder's."""

    def declare(side: str, tensor: wire.Tensor) -> str:
        return f'{side} {{ name: "{tensor.name}" data_type: {_TYPES[tensor.datatype]} dims: {[-1, *tensor.shape]} }}'

    lines = [
        'backend: "python"',
        "max_batch_size: 0",
        declare("input", wire.INPUT),
        *(declare("output", tensor) for tensor in wire.OUTPUTS),
        "instance_group { kind: KIND_CPU count: 1 }",
    ]
    return "\n".join(lines) + "\n"


def requirements() -> str:
    """What the predictor imports, in the versions that pipefit asks for."""
    asked = (line.partition(";")[0].strip() for line in metadata.requires("pipefit") or ())
    lines = {line for line in asked if re.split(r"[^\w.-]", line)[0] in LIBRARIES}
    return "\n".join([*sorted(lines), "numpy<2  # Under NumPy 2, Triton's Python backend may return empty tensors.\n"])
