"""Unpacks the project and the stored data of release 0.2.0. data/README.md describes them."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).parent / "data" / "release.tar.xz"
SAMPLE_VERSION, DISCS_VERSION = "1799416422", "1799416467"
RUN_IDS = [
    "20270108T135308.029550Z",
    "20270108T135321.487712Z",
    "20270108T135343.333836Z",
    "20270108T135344.178640Z",
    "20270108T135356.097144Z",
]


def unpack_release(directory):
    """Returns `directory`, which then holds the template, `data/`, `images/`, `output/` and `pipeline.yaml`."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return Path(directory)


def run_command(project, program, *arguments):
    """Runs `python` or `pipefit` in `project`, with the settings that the stored runs had."""
    environment = os.environ | {"PIPEFIT_BACKBONE": "none", "PIPEFIT_IMAGE_SIZE": "96"}
    environment.pop("TF_USE_LEGACY_KERAS", None)  # Another test may have imported a TFX library that sets it.
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
