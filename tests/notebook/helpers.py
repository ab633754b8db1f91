import json
import os
import shutil
from pathlib import Path

from tests.local.helpers import Project as ToySteps

ROOT = Path(__file__).parents[2]

TOY_PIPELINE = """
import os
from tfx.orchestration.pipeline import Pipeline
from steps import Read, Train

def create_pipeline(settings):
    read = Read(input_base=settings.data)
    train = Train(examples=read.outputs["examples"], action=os.environ.get("TOY_ACTION", "pass"))
    return Pipeline("toy", settings.output, components=[read, train], enable_cache=settings.cache)
"""


def toy_project(folder):
    """The template's own runner and settings, around two steps that import nothing heavy."""
    toy = ToySteps(folder)
    for name in ("local_runner.py", "pipeline/__init__.py", "pipeline/configs.py"):
        toy.write(name, (ROOT / name).read_text())
    toy.write("pipeline/pipeline.py", TOY_PIPELINE)
    entries = dict.fromkeys(("Read", "Train"), {"cpu": "100m", "memory": "200Mi"})  # noqa: RUF024
    toy.write("pipeline/resources.yaml", json.dumps({"components": entries}))
    return toy


def copy_of_the_template(folder):
    for name in ("components", "pipeline", "notebooks", "data/sample"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("local_runner.py", "kubeflow_runner.py", "Dockerfile", ".dockerignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def execute(notebook, folder, **variables):
    """In a real kernel. Returns all the HTML and text that the cells ended with."""
    from nbclient import NotebookClient

    NotebookClient(notebook, timeout=900).execute(cwd=str(folder), env=os.environ | variables)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [each.get("data", {}) for each in outputs]
    return "\n".join(
        data.get("text/html") or data.get("text/plain") or each.get("text", "")
        for data, each in zip(shown, outputs, strict=True)
    )
