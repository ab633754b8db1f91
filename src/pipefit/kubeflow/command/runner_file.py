"""Executes a user's runner file as `python FILE` would, and catches the package that it compiles."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from pipefit.errors import UserError


def execute(file: Path) -> None:
    path = [str(file.resolve().parent), *sys.path]
    with mock.patch.object(sys, "argv", [str(file)]), mock.patch.object(sys, "path", path):
        try:
            runpy.run_path(str(file), run_name="__main__")
        except SystemExit as stop:  # click and absl end this way when all is well, too.
            if stop.code:
                raise


def compile_package(file: Path, image_for: Callable[[Any, Path], str] | None = None) -> Path:
    """`image_for` is given the runner and its package. If it names another image, the package is compiled again."""
    from pipefit.kubeflow import KubeflowRunner

    compile_for_real = KubeflowRunner.run
    packages: list[Path] = []

    def run(runner: KubeflowRunner, pipeline: Any) -> Path:
        if packages:
            raise UserError(f"{file} calls KubeflowRunner.run twice. The tfx command needs a file for each pipeline.")
        package = compile_for_real(runner, pipeline)
        if image_for and (image := image_for(runner, package)) != runner.image:
            runner.image = image
            package = compile_for_real(runner, pipeline)
        packages.append(package.resolve())
        return package

    with mock.patch.object(KubeflowRunner, "run", run):
        execute(file)
    if not packages:
        raise UserError(f"{file} never calls KubeflowRunner.run. Point --pipeline-path at kubeflow_runner.py.")
    return packages[0]
