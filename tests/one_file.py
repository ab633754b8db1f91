"""A pipeline as most people write one: components, wiring and the call of the runner in a single script."""

import json
import subprocess
import sys

SCRIPT = """
import json, pathlib, sys
from pipefit.local import LocalRunner, command_line
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.experimental.conditionals.conditional import Cond
from tfx.types import Artifact, standard_artifacts
from tests.kubeflow.toy import Add, component, pipeline_of

options = json.loads(sys.argv[1])
with open("started", "a") as file:  # There is no guard, and this must happen once.
    file.write("x")
FACTOR = 1

class Note(Artifact):
    TYPE_NAME = "Note"

def scaled(number):
    return number * FACTOR if "b" in {"a", "b", "c", "d", "e"} else 0

class Scale(BaseExecutor):
    def Do(self, inputs, outputs, properties):
        outputs["total"][0].value = scaled(properties["number"])
        outputs["note"][0].set_string_custom_property("text", "noted")

class Show(BaseExecutor):
    def Do(self, inputs, outputs, properties):
        print("shown:", inputs["total"][0].value, inputs["note"][0].get_string_custom_property("text"))

FACTOR = options.get("factor", 2)
exec(options.get("also", ""))
Integer = standard_artifacts.Integer
scale = component(Scale, {"total": Integer, "note": Note}, number=10)
with Cond(scale.outputs["total"].future()[0].value > 15):
    add = component(Add, {"total": Integer}, more=1)
    also = component(Add, {"total": Integer}, numbers=scale.outputs["total"], more=2).with_id("AlsoAdd")
show = component(Show, {}, total=also.outputs["total"], note=scale.outputs["note"])

with command_line():
    if options.get("kubeflow"):
        from pipefit.kubeflow import KubeflowRunner
        runner = KubeflowRunner(resources="resources.yaml", image="registry.example/mine@sha256:" + "0" * 64)
        runner.run(pipeline_of(scale, add, also, show))
    else:
        LocalRunner(options.get("resources"), summary_file="summary.json").run(
            pipeline_of(scale, add, also, show, root="my output")
        )
"""
STEPS = ("Scale", "Add", "AlsoAdd", "Show")


def run_script(folder, **options):
    repository = __file__.rsplit("/", 2)[0]
    (folder / "mine.py").write_text(f"import sys; sys.path.append({repository!r})\n{SCRIPT}")
    command = [sys.executable, "mine.py", json.dumps(options)]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
