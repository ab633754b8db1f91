"""A pipeline that was not written for pipefit, compiled and run by the test launcher."""

import json
import sys
import types
from pathlib import Path

import pytest

from pipefit.errors import UserError
from pipefit.kubeflow import modifiers
from pipefit.steps import script
from tests.kubeflow import toy
from tests.kubeflow.helpers import compile_pipeline
from tests.kubeflow.package import Package
from tests.kubeflow.toy import artifacts, component, pipeline_of
from tests.one_file import STEPS, run_script

from tfx.dsl.components.common.resolver import Resolver, ResolverStrategy  # isort: skip
from tfx.dsl.experimental.conditionals.conditional import Cond  # isort: skip
from tfx.types import Channel  # isort: skip


@pytest.fixture
def main(monkeypatch):
    """Stands for the running script."""
    monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
    return module


def test_a_one_file_pipeline_runs_with_its_conditions_though_the_image_lacks_the_script(tmp_path, kubeflow, main):
    components = {step: {"cpu": 1, "memory": "1Gi"} for step in STEPS}
    (tmp_path / "resources.yaml").write_text(json.dumps({"components": components}))

    def run(factor):
        done = run_script(tmp_path, kubeflow=True, factor=factor)
        assert done.returncode == 0, done.stdout
        return kubeflow.run(Package(tmp_path / "pipeline.yaml")).succeeded()

    assert "shown: 22 noted" in run(2)["Show"].log
    skipping = run(1)
    assert "its condition is not met" in skipping["Add"].log and "nothing from AlsoAdd" in skipping["Show"].log


def in_script(main, source):
    code = f"from tests.kubeflow.toy import Add\n{source}\nclass Mine(Add):\n    def Do(self, *_): print(USED)"
    exec(code.replace("USED", source.splitlines()[-1].partition(" ")[0]), vars(main))
    return pipeline_of(component(main.Mine, {}, more=1))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("HF_TOKEN = 'hunter2'", "HF_TOKEN, which would put a secret"),
        ("config = {'db': {'password': 'hunter2'}}", "password, which would put a secret"),
        ("import argparse\nargs = argparse.Namespace(api_key='hunter2')", "api_key, which would put a secret"),
        ("config = {'token': 'hunter2'}", "token, which would put a secret"),
        ("class Config: password = 'hunter2'\nconfig = Config()", "password, which would put a secret"),
        ("class Db: pass\ndb = Db(); db.api_key = b'hunter2'", "api_key, which would put a secret"),
        ("import collections\ndb = collections.namedtuple('Db', 'passwd')('hunter2')", "passwd, which would"),
        ("hosts = ['postgres://me:hunter2@db/a']", "an address with a password, which would"),
        ("import os\nheader = ('Bearer ' + os.environ['MY_SECRET']).encode()", r"\$MY_SECRET, which would"),
        ("import os\nconfig = {'data': os.getcwd()}", "data, a path on this machine"),
        ("import os\nlogin = [os.environ['MY_SECRET']]", r"\$MY_SECRET, which would put a secret"),
        ("import pathlib\nDATA = pathlib.Path.cwd() / 'data'", "DATA, a path on this machine"),
        ("import os\nTABLE = os.urandom(100_000)", "more data than"),
    ],
)
def test_what_a_script_must_not_put_into_the_package_is_refused(project, main, monkeypatch, source, message):
    monkeypatch.chdir(project)
    monkeypatch.setenv("MY_SECRET", "hunter3")
    with pytest.raises(UserError, match=message) as refusal:
        compile_pipeline(project, in_script(main, source))
    assert "hunter" not in str(refusal.value)


def test_a_secret_that_no_component_uses_stays_behind(project, main):
    package = compile_pipeline(project, in_script(main, "PASSWORD = 'hunter2'\nLIMIT = 3"))
    assert {"LIMIT", "hunter2"} & script.texts_in(package.job("Mine")["step"]["script"]) == {"LIMIT"}


def test_a_tokenizers_tokens_are_no_secret(project, main):
    package = compile_pipeline(project, in_script(main, "config = {'pad_token': '<pad>', 'max_token': 512}"))
    assert "<pad>" in script.texts_in(package.job("Mine")["step"]["script"])


def test_a_component_reads_its_pods_environment_and_the_scripts_stays_behind(project, kubeflow, main, monkeypatch):
    monkeypatch.setenv("PLAIN_NAME", "hunter2")
    source = "from os import environ\nclass Mine(Add):\n    def Do(self, *_): print(environ['PIPEFIT_GRANT_MEMORY'])"
    main.Add = toy.Add
    exec(source, vars(main))
    package = compile_pipeline(project, pipeline_of(component(main.Mine, {}, more=1)))
    assert "hunter2" not in "".join(script.texts_in(package.job("Mine")["step"]["script"]))
    assert str(2**30) in kubeflow.run(package).succeeded()["Mine"].log


def test_a_model_is_not_pushed_when_its_evaluator_is_skipped(project, kubeflow):
    number = component(toy.Add, {"total": artifacts.Integer}, more=1)
    read = component(toy.Read, {"examples": artifacts.Examples}, input_base="/app/data/toy")
    train = component(toy.Train, {"model": artifacts.Model}, examples=read.outputs["examples"])
    with Cond(number.outputs["total"].future()[0].value > 1):
        judge = component(toy.Judge, {"blessing": artifacts.ModelBlessing}, model=train.outputs["model"])
        more = component(toy.Add, {"total": artifacts.Integer}, more=10).with_id("More")
    destination = toy.PushDestination(filesystem={"base_directory": "/mnt/work/serving"})
    pusher = toy.components.Pusher(
        model=train.outputs["model"], model_blessing=judge.outputs["blessing"], push_destination=destination
    )
    total = component(toy.Add, {"total": artifacts.Integer}, numbers=more.outputs["total"].as_optional(), more=5)
    pipeline = pipeline_of(number, read, train, judge, more, pusher, total.with_id("Total"))
    run = kubeflow.run(compile_pipeline(project, pipeline, modifiers.volume("work", at="/mnt/work"))).succeeded()
    assert "Pusher is skipped, since it has nothing from Judge" in run["Pusher"].log
    assert not list(kubeflow.claim("work").rglob("saved_model.pb"))
    assert kubeflow.files(run["Total"].artifacts["total"]["uri"]) == {"value": b"5"}


def test_an_image_with_another_python_says_so(project, kubeflow, main, monkeypatch):
    package = compile_pipeline(project, in_script(main, "LIMIT = 3"))
    monkeypatch.setattr(script, "_PYTHON", "3.99")
    assert "and the image has 3.99" in kubeflow.run(package)["Mine"].log


def test_with_no_dockerignore_the_whole_project_is_in_the_image(project):
    (project / "utils.py").write_text("")
    train_with = {"module_file": str(project / "utils.py"), "run_fn": "utils.run_fn"}
    package = compile_pipeline(project, toy.toy_pipeline(train_with=train_with))
    assert package.job("Train")["step"]["properties"]["module_file"] == "/app/utils.py"

    (project / ".dockerignore").write_text("*.py")
    with pytest.raises(UserError, match=r"Train uses utils.run_fn, which is not in the image. Add `!utils.py`"):
        compile_pipeline(project, toy.toy_pipeline(train_with={"run_fn": "utils.run_fn"}))


def test_a_resolver_of_transforms_cache_finds_nothing(project, kubeflow):
    resolver = Resolver(ResolverStrategy, cache=Channel(type=artifacts.TransformCache)).with_id("Baseline")
    add = component(toy.Add, {"total": artifacts.Integer}, baseline_cache=resolver.outputs["cache"], more=1)
    run = kubeflow.run(compile_pipeline(project, pipeline_of(resolver, add))).succeeded()
    assert kubeflow.files(run["Add"].artifacts["total"]["uri"]) == {"value": b"1"}


class Pickle(toy.BaseExecutor):
    def Do(self, inputs, outputs, properties):
        Path(outputs["model"][0].uri, "model.pkl").write_text("")


def test_a_model_that_could_never_be_the_baseline_is_not_pushed_in_silence(project, kubeflow):
    train = component(Pickle, {"model": artifacts.Model})
    destination = toy.PushDestination(filesystem={"base_directory": "/mnt/work/serving"})
    pusher = toy.components.Pusher(model=train.outputs["model"], push_destination=destination)
    pipeline = pipeline_of(train, toy.components.last_blessed_model(), pusher)
    run = kubeflow.run(compile_pipeline(project, pipeline, modifiers.volume("work", at="/mnt/work")))
    assert "would not find it as its baseline" in run["Pusher"].log


def test_a_producer_that_was_left_out_of_the_pipeline_is_named(project):
    first = component(toy.Add, {"total": artifacts.Integer}, more=1).with_id("First")
    second = component(toy.Add, {"total": artifacts.Integer}, numbers=first.outputs["total"], more=1)
    with pytest.warns(UserWarning), pytest.raises(UserError, match="Add reads from First, which is not among"):
        compile_pipeline(project, pipeline_of(second))


@pytest.mark.parametrize(("script_has_keras_2", "pod_has"), [(False, None), (True, "1")])
def test_a_pod_gets_the_tf_keras_that_the_script_has(project, monkeypatch, script_has_keras_2, pod_has):
    pipeline = pipeline_of(component(toy.Add, {}, more=1))
    monkeypatch.setitem(sys.modules, "tensorflow", types.SimpleNamespace(_tf_uses_legacy_keras=script_has_keras_2))
    assert compile_pipeline(project, pipeline).environment("Add").get("TF_USE_LEGACY_KERAS") == pod_has
