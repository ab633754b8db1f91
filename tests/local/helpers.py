"""A small project whose steps import nothing heavy, run as a user runs one."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

STEPS = """
import json, os, pathlib, subprocess, sys, time
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing
from pipefit.steps.components import _Component, _may_have, _spec
from pipefit.steps.messages import set_fact


def component(outputs, **arguments):  # TFX's decorator imports Beam, which would make every test slow.
    def declare(function):
        def Do(self, inputs, outputs, properties):
            function(**{key: items[0] for key, items in (inputs | outputs).items()}, **properties)

        name = function.__name__
        executor = globals()[name + "Executor"] = type(name + "Executor", (BaseExecutor,), {"Do": Do})
        executor.__module__ = __name__
        spec = _spec(outputs, **{key: _may_have(kind) for key, kind in arguments.items()})
        members = {"SPEC_CLASS": spec, "EXECUTOR_SPEC": ExecutorClassSpec(executor), "__module__": __name__}
        return type(name, (_Component,), members)

    return declare


@component({"examples": Examples}, input_base=str)
def Read(input_base, examples):
    pathlib.Path(examples.uri, "text").write_text(pathlib.Path(input_base, "score.txt").read_text())


@component({"examples": Examples}, action=str)
def Aside(action, examples):
    exec(action)


@component({"model": Model}, examples=Examples, action=str)
def Train(examples, action, model):
    import recipe
    folder = pathlib.Path(model.uri, "Format-Serving")
    folder.mkdir()
    (folder / "saved_model.pb").write_text("half")
    exec(action)
    (folder / "saved_model.pb").write_text(str(int(pathlib.Path(examples.uri, "text").read_text()) + recipe.BONUS))


@component({"blessing": ModelBlessing}, model=Model, baseline_model=Model)
def Judge(model, blessing, baseline_model=None):
    score = lambda each: int(pathlib.Path(each.uri, "Format-Serving/saved_model.pb").read_text())
    baseline = score(baseline_model) if baseline_model else None
    blessing.set_int_custom_property("blessed", int(score(model) >= (baseline or 0)))
    blessing.set_int_custom_property("current_model_id", model.id)
    set_fact(blessing, "verdict", f"{score(model)} against {baseline}")
"""

RUNNER = """
import json, sys
from pipefit.local import LocalRunner, command_line
from pipefit.steps.components import Pusher, last_blessed_model
from tfx.orchestration.pipeline import Pipeline
from steps import Aside, Judge, Read, Train

options = json.loads(sys.argv[1])
output = options.pop("output", "out put")
read = Read(input_base="data")
aside = Aside(action=options.pop("aside", "pass"))
train = Train(examples=read.outputs["examples"], action=options.pop("train", "pass"))
baseline = last_blessed_model()
judge = Judge(model=train.outputs["model"], baseline_model=baseline.outputs["model"])
pusher = Pusher(
    model=train.outputs["model"],
    model_blessing=judge.outputs["blessing"],
    push_destination={"filesystem": {"base_directory": output + "/serving"}},
)
nodes = [read, aside, train, baseline, judge, pusher]
pipeline = Pipeline("toy", output, components=nodes, enable_cache=options.pop("cache", True))
with command_line("summary.json"):
    LocalRunner("resources.yaml", summary_file="summary.json", **options).run(pipeline)
"""


class Project:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.output = self.folder / "out put"
        self.write("steps.py", STEPS)
        self.write("runner.py", RUNNER)
        self.write("recipe.py", "BONUS = 0\n")
        self.write("data/score.txt", "5")
        self.grant()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def grant(self, **changes):
        names = ("Read", "Aside", "Train", "Judge", "Pusher")
        entries = {name: {"cpu": "100m", "memory": "200Mi"} | changes.get(name, {}) for name in names}
        self.write("resources.yaml", json.dumps({"components": entries}, indent=1))

    def start(self, **options):
        return subprocess.Popen(
            [sys.executable, "-B", "runner.py", json.dumps(options)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            env=os.environ | {"TOY_PROJECT": str(self.folder)},
        )

    def run(self, **options):
        return self.finish(self.start(**options))

    def finish(self, process):
        self.printed, self.exit_code = process.communicate(timeout=120)[0], process.returncode
        self.summary = json.loads((self.folder / "summary.json").read_text())
        return {name: step["status"] for name, step in self.summary["steps"].items()}

    def ran(self, **options):
        statuses = self.run(**options)
        assert self.exit_code == 0, self.printed
        return {name for name, status in statuses.items() if status == "succeeded"}

    def pushed(self):
        return [path.read_text() for path in sorted(self.output.glob("serving/*/saved_model.pb"))]

    def processes(self):
        everyone = psutil.process_iter(["environ"])
        return [each for each in everyone if (each.info["environ"] or {}).get("TOY_PROJECT") == str(self.folder)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
