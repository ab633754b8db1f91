"""Builds .venv from the lock files. `./run` calls this with whatever Python 3 it finds, so keep the syntax old."""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
STAMP = VENV / "stamp"
BASE = VENV / ".base"
TOOLS = VENV / ".tools"
UV = "uv==0.14.0"
PYTHON = "3.13"  # The newest that TFX has wheels for.
# ml-metadata and tensorflow-data-validation ship Linux wheels for this glibc and later only.
GLIBC = (2, 39)
CONDA_TOOLS = ("micromamba", "mamba", "conda")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def call(*command: object) -> None:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, cwd=str(ROOT), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if done.returncode:
        say(done.stdout.decode(errors="replace")[-4000:])
        sys.exit("Set-up failed in `" + " ".join(words) + "`. Fix the cause above and run the command again.")


def succeeds(*command: object) -> bool:
    return subprocess.call([str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) == 0


def purpose(folder: Path) -> str:
    """What a finished folder's `made-for` file holds: it survives neither a move nor a change of Python."""
    return str(folder) + " " + PYTHON


def is_finished(folder: Path) -> bool:
    marker = folder / "made-for"
    return marker.exists() and marker.read_text() == purpose(folder)


def needs_own_glibc() -> bool:
    system = (platform.system(), platform.machine())
    if system == ("Darwin", "arm64"):
        return False
    library, version = platform.libc_ver()
    if system != ("Linux", "x86_64") or library != "glibc":
        sys.exit("TFX 1.21 has wheels for x86-64 Linux with glibc and for macOS arm64 only. On Windows, use WSL.")
    return tuple(int(part) for part in version.split(".")[:2]) < GLIBC


def python_with_own_glibc() -> Path:
    """Makes a Python that loads conda-forge's glibc, so that TFX's wheels work unmodified and without root."""
    python = BASE / "bin" / ("python" + PYTHON)
    if is_finished(BASE):
        return python
    conda = next(filter(None, map(shutil.which, CONDA_TOOLS)), None)
    if conda is None:
        sys.exit(
            "TFX 1.21 needs glibc 2.39 or later, and this system has " + platform.libc_ver()[1] + ".\n"
            "Install micromamba, mamba or conda, put it on PATH and run the command again: ./run then makes a\n"
            "Python with its own glibc inside .venv. Ubuntu 24.04 and Debian 13 need none of them."
        )
    say("Making a Python " + PYTHON + " with glibc 2.39, which TFX needs ...")
    shutil.rmtree(str(BASE), ignore_errors=True)
    packages = ("python=" + PYTHON, "sysroot_linux-64=2.39", "libstdcxx", "patchelf")
    call(conda, "create", "--yes", "--prefix", BASE, "--override-channels", "--channel", "conda-forge", *packages)
    sysroot, patchelf = BASE / "x86_64-conda-linux-gnu" / "sysroot", BASE / "bin" / "patchelf"
    libraries = ":".join(map(str, (BASE / "lib", sysroot / "lib64", sysroot / "usr" / "lib64")))
    patched = BASE / "bin" / "patched"  # A copy, because conda hard-links the original from its cache.
    shutil.copy(str(python), str(patched))
    call(patchelf, "--set-interpreter", sysroot / "lib64" / "ld-linux-x86-64.so.2", patched)
    call(patchelf, "--force-rpath", "--set-rpath", libraries, patched)
    call(patchelf, "--add-needed", "libstdc++.so.6", patched)
    patched.replace(python)
    (BASE / "made-for").write_text(purpose(BASE))
    return python


def install_uv(python: object) -> Path:
    uv = TOOLS / "bin" / "uv"
    if uv.exists():
        return uv
    with tempfile.TemporaryDirectory(dir=str(VENV)) as scratch:
        if not succeeds(python, "-m", "pip", "--version"):
            if not succeeds(python, "-m", "venv", scratch + "/pip"):
                sys.exit("This Python has neither pip nor venv. On Debian or Ubuntu: sudo apt install python3-venv")
            python = scratch + "/pip/bin/python"
        call(python, "-m", "pip", "install", "--target", scratch + "/tools", UV)
        os.replace(scratch + "/tools", str(TOOLS))
    return uv


def pipefit_source() -> "list[str]":
    """A project keeps pipefit as a wheel. Without one, this is pipefit's own repository."""
    wheels = sorted(ROOT.glob("vendor/pipefit-*.whl"))
    if len(wheels) == 1:
        return ["--reinstall", "./vendor/" + wheels[0].name]  # Its version may be the same.
    if not wheels and (ROOT / "src" / "pipefit").is_dir():
        return ["--editable", "."]
    sys.exit(
        str(ROOT / "vendor") + " must hold one pipefit wheel, and has " + str(len(wheels)) + ". "
        "See 'Upgrading pipefit' in docs/install.md."
    )


def build(pipefit: "list[str]") -> None:
    if BASE.exists() or needs_own_glibc():  # With .venv active, this Python is BASE's, whose glibc is new enough.
        python = str(python_with_own_glibc())
        uv = install_uv(python)
    else:
        uv = install_uv(sys.executable)
        python = PYTHON  # uv fetches it if the system has none.
    if "PIP_INDEX_URL" in os.environ:
        os.environ.setdefault("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
    say("Installing TFX and the rest (3 GB; the first time takes a few minutes) ...")
    call(uv, "venv", "--allow-existing", "--no-project", "--python", python, VENV)
    install = (uv, "pip", "install", "--python", VENV / "bin" / "python", "--no-deps")
    locks = [word for lock in sorted(ROOT.glob("requirements*.lock")) for word in ("--requirement", lock.name)]
    os.environ.setdefault("UV_COMPILE_BYTECODE", "1")
    call(*install, *locks)
    call(*install, *pipefit)


def forget_unfinished_packages() -> None:
    """A package cut off half-way can look installed, and a moved one keeps its old paths."""
    if not is_finished(VENV):
        for name in ("bin", "lib"):
            shutil.rmtree(str(VENV / name), ignore_errors=True)
    for marker in (STAMP, VENV / "made-for"):
        if marker.exists():
            marker.unlink()


def main(stamp: str) -> None:
    pipefit = pipefit_source()
    VENV.mkdir(exist_ok=True)
    with (VENV / "set-up.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # A second ./run waits here, and then finds the work done.
        if STAMP.exists() and STAMP.read_text() == stamp:
            return
        forget_unfinished_packages()
        build(pipefit)
        (VENV / "made-for").write_text(purpose(VENV))
        STAMP.write_text(stamp)
    say("Set-up is done.")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except KeyboardInterrupt:
        say("Set-up was interrupted. Run the command again to finish it.")
        sys.exit(130)
