"""Starts each of stock TFX's executors cold, through TFX's own container entry point."""

import json
import subprocess
import sys
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.measure import PROJECT, Bench, Reading

# Beam's default runner downloads a program. Given any argument, TFX would build a source package of itself for
# each step, unless it is told of an image.
BEAM_ARGUMENTS = ("--runner=FnApiRunner", "--sdk_container_image=unused")


def command(action: str, side: str, data: Path, output: Path) -> list[str]:
    return [sys.executable, "-m", "benchmarks.stock.pipeline", action, side, str(data), str(output)]


@cache
def _steps(side: str, folder: Path) -> dict[str, Any]:
    done = subprocess.run(command("describe", side, folder / "records", folder), cwd=PROJECT, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return json.loads(done.stdout.splitlines()[-1])


def run_executors(bench: Bench, data: Path, wanted: Collection[str], side: str) -> Iterator[tuple[str, Reading]]:
    """Runs `wanted` and the steps whose outputs they read."""
    steps = _steps(side, bench.folder)
    made: dict[str, Any] = {}
    (bench.folder / "records").symlink_to(data)

    def run(name: str) -> Iterator[tuple[str, Reading]]:
        if name in made:
            return
        step = steps[name]
        for producer, _ in step["inputs"].values():
            yield from run(producer)
        for (artifact,) in json.loads(step["outputs"]).values():
            Path(artifact["artifact"]["uri"]).mkdir(parents=True)
        inputs = {key: made[producer][output] for key, (producer, output) in step["inputs"].items()}
        arguments = [
            f"--executor_class_path={step['executor']}",
            f"--temp_directory_path={bench.folder}/temporary",
            f"--inputs={json.dumps(inputs)}",
            f"--outputs={step['outputs']}",
            f"--exec-properties={json.dumps(step['properties'])}",
            "--write-outputs-stdout",
        ]
        yield name, bench.measure(name, [sys.executable, "-m", "tfx.scripts.run_executor", *arguments, *BEAM_ARGUMENTS])
        lines = bench.log(name).read_text(errors="replace").splitlines()
        made[name] = json.loads(next(line for line in reversed(lines) if line.startswith('{"')))

    for name in filter(wanted.__contains__, steps):
        yield from run(name)
