import json
import os
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[3]
DIGEST = "sha256:" + "ab" * 32


def tfx(*arguments, cwd=None, **variables):
    """Runs the script that TFX installed, with none of the developer's own settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PIPEFIT_", "KF_"))}
    command = [Path(sys.executable).with_name("tfx"), *arguments]
    return subprocess.run(command, cwd=cwd, env=inherited | variables, capture_output=True, text=True)


def output_of(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def complaint_of(done):
    """The one line of a command that failed."""
    assert done.returncode == 1, done.stdout
    [line] = done.stderr.splitlines()
    return line


def package(name="detector", root="s3://bucket/root", parameters=None, with_platform=True):
    spec = {
        "schemaVersion": "2.1.0",
        "pipelineInfo": {"name": name},
        "defaultPipelineRoot": root,
        "root": {"inputDefinitions": {"parameters": parameters or {}}},
    }
    return json.dumps(spec) + ("\n---\nplatforms: {kubernetes: {}}" if with_platform else "")


def stand_in_builder(folder, name, fails_at=None):
    """A program that reports a digest the way docker or podman does. Gives the file that lists its calls."""
    calls = folder / f"{name}.calls"
    (folder / name).write_text(f"""#!/bin/sh
echo "$@" >> '{calls}'
case "$1 $2" in
    "{fails_at} "*) exit 1;;
    "push --digestfile="*) printf {DIGEST} > "${{2#*=}}";;
    "push "*) echo "5f70bf18a086: Pushed"; echo "latest: digest: {DIGEST} size: 1573";;
esac
""")
    (folder / name).chmod(0o755)
    return calls
