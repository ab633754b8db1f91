"""Compiled packages, run by the test launcher."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

from pipefit.errors import UserError
from pipefit.kubeflow import modifiers
from pipefit.kubeflow.pod import stores
from tests.data_cases import GOOD, tfrecord, write_records
from tests.kubeflow import toy
from tests.kubeflow.helpers import BY_TAG, REPOSITORY, compile_pipeline
from tests.kubeflow.launcher import Kubeflow
from tests.kubeflow.toy import artifacts, component, pipeline_of, toy_pipeline

from tfx.dsl.components.common.importer import Importer  # isort: skip
from tfx.orchestration.data_types import RuntimeParameter  # isort: skip
from tfx.types.channel_utils import union  # isort: skip

VOLUME = modifiers.volume("work", at="/mnt/work")
ALWAYS_RUN = {"DataProbe", "Pusher"}


@pytest.fixture
def compile_toy(project):
    def compile_with(*more, train_with=None, cache=True, **options):
        pipeline = toy_pipeline(serving="/mnt/work/serving", train_with=train_with, cache=cache)
        return compile_pipeline(project, pipeline, VOLUME, *more, **options)

    return compile_with


def served(kubeflow):
    return [
        (version / "saved_model.pb").read_text() for version in sorted(kubeflow.claim("work").glob("serving/[0-9]*"))
    ]


def seen_by_train(run):
    return json.loads(run["Train"].log.partition("seen:")[2].splitlines()[0])


def test_each_step_runs_from_the_packages_own_command_and_reports_its_usage(tmp_path, project, compile_toy):
    kubeflow = Kubeflow(tmp_path, project, environment={"PYTHONPATH": str(REPOSITORY)})
    run = kubeflow.run(compile_toy(Train={"cpu": "2500m", "memory": "1.5Gi"})).succeeded()

    assert served(kubeflow) == ["0.5"]
    assert seen_by_train(run)["threads"] == 3
    usage = run["Train"].metadata("pipefit_usage")
    assert (usage["step"], usage["cpu_millis"], usage["memory_limit_bytes"]) == ("Train", 2500, 1536 * 2**20)
    assert usage["input_bytes"] == len("0.5")
    assert usage["cpu_seconds"] > 0 and usage["wall_seconds"] > 0
    logged = json.loads(run["Train"].log.partition("pipefit usage: ")[2])
    assert logged.items() <= usage.items()
    assert json.loads(kubeflow.files(run["Train"].artifacts["pipefit_usage"]["uri"])["."]) == logged
    assert 20 * 2**20 < run["Pusher"].metadata("pipefit_usage")["peak_memory_bytes"] < 160 * 2**20


def test_the_entry_point_imports_no_heavy_library():
    code = "import sys, pipefit.kubeflow.pod.__main__; print({'kfp', 'tensorflow', 'apache_beam'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_only_a_model_that_matches_the_baseline_is_pushed(kubeflow, project, compile_toy):
    package, scores = compile_toy(), []
    for score in ("0.05", "0.5", "0.3", "0.7"):
        (project / "data/toy/score").write_text(score)
        shown = kubeflow.run(package).succeeded()["Judge"].metadata("pipefit_scores")
        scores.append((shown["map50"], shown.get("baseline_map50"), shown["blessed"]))

    assert scores == [(0.05, None, 0), (0.5, None, 1), (0.3, 0.5, 0), (0.7, 0.5, 1)]
    assert served(kubeflow) == ["0.5", "0.7"]


def test_a_rerun_neither_pushes_again_nor_compares_a_model_with_itself(kubeflow, compile_toy):
    package = compile_toy()
    _, second, third = (kubeflow.run(package).succeeded() for _ in range(3))

    assert second.steps("cached") == {"Read", "Train"}
    assert "baseline_map50" not in second["Judge"].metadata("pipefit_scores")
    assert "not compared with itself" in second["Judge"].log
    assert "was already at" in second["Pusher"].log
    assert third.steps("succeeded") == ALWAYS_RUN
    assert served(kubeflow) == ["0.5"]


def test_withdrawn_model_stays_out_and_the_log_says_how_to_promote_it(kubeflow, project, compile_toy):
    package = compile_toy()
    for score in ("0.5", "0.7"):
        (project / "data/toy/score").write_text(score)
        kubeflow.run(package).succeeded()
    shutil.rmtree(max(kubeflow.claim("work").glob("serving/[0-9]*")))
    run = kubeflow.run(package).succeeded()
    assert served(kubeflow) == ["0.5"]
    assert "withdrawn, so it stays out" in run["Pusher"].log
    assert f"/mnt/work/serving {run['Train'].artifacts['model']['uri']}\n" in run["Pusher"].log


def test_model_pushed_during_the_run_is_not_replaced_without_a_comparison(kubeflow, project, compile_toy):
    def push_better_model(step):
        if step == "Pusher":
            (version := kubeflow.claim("work") / "serving/1").mkdir(parents=True, exist_ok=True)
            (version / "saved_model.pb").write_text("0.9")

    package, kubeflow.before_pod = compile_toy(), push_better_model
    assert "was not compared with" in kubeflow.run(package).succeeded()["Pusher"].log
    assert kubeflow.run(package).succeeded()["Judge"].metadata("pipefit_scores")["baseline_map50"] == 0.9
    assert served(kubeflow) == ["0.9"]


def test_other_resources_keep_cache_hits_and_another_variable_does_not(kubeflow, compile_toy):
    kubeflow.run(compile_toy())
    larger = compile_toy(Train={"cpu": 4, "memory": "9Gi", "gpu": 1, "scratch": "5Gi"})
    assert "Train" in kubeflow.run(larger).steps("cached")
    changed = compile_toy(modifiers.for_steps("Train", modifiers.environment(MIXED_PRECISION=1)))
    assert kubeflow.run(changed).steps("cached") & {"Read", "Train"} == {"Read"}


def test_with_the_cache_off_every_step_runs(kubeflow, compile_toy):
    package = compile_toy(cache=False)
    kubeflow.run(package)
    assert not kubeflow.run(package).succeeded().steps("cached")


def test_a_tag_gives_cache_hits_only_while_the_image_is_the_same(kubeflow, project, compile_toy):
    package = compile_toy(image=BY_TAG)
    kubeflow.run(package).succeeded()
    (project / "pipeline/resources.yaml").write_text("# Resources alone change nothing.")
    assert {"Read", "Train"} <= kubeflow.run(package).steps("cached")
    (project / "components/model.py").write_text("WIDTH = 2")
    assert not kubeflow.run(package).succeeded().steps("cached")


def test_a_tag_that_moves_during_a_run_stops_it(kubeflow, project, compile_toy):
    kubeflow.before_pod = lambda step: step == "Train" and (project / "components/model.py").write_text("WIDTH = 2")
    run = kubeflow.run(compile_toy(image=BY_TAG))
    assert run["Train"].state == "failed" and "the tag has moved" in run["Train"].log


def test_data_that_changes_after_the_probe_is_not_cached_under_the_old_fingerprint(kubeflow, project, compile_toy):
    package, data = compile_toy(), project / "data/toy/score"
    kubeflow.before_pod = lambda step: step == "Read" and data.write_text("0.9")
    assert "changed during the run" in kubeflow.run(package)["Read"].log
    kubeflow.before_pod = lambda step: None
    data.write_text("0.5")
    kubeflow.run(package).succeeded()
    assert served(kubeflow) == ["0.5"]


def test_a_file_beside_a_module_file_is_part_of_the_cache_key(kubeflow, compile_toy):
    package = compile_toy(train_with={"module_file": "/mnt/work/train.py"})
    for name in ("train.py", "layers.py"):
        (kubeflow.claim("work") / name).write_text("")
    kubeflow.run(package).succeeded()
    (kubeflow.claim("work") / "layers.py").write_text("WIDTH = 2")
    assert kubeflow.run(package).succeeded().steps("cached") & {"Read", "Train"} == {"Read"}


def test_a_cached_output_that_was_deleted_is_named(kubeflow, compile_toy):
    uri = kubeflow.run(compile_toy())["Read"].artifacts["examples"]["uri"]
    kubeflow.store.rm(uri.partition("://")[2], recursive=True)
    assert f"{uri}, which has been deleted" in kubeflow.run(compile_toy(train_with={"seed": 1}))["Train"].log


def test_properties_and_text_cross_pods_unchanged(kubeflow, compile_toy):
    text = "{{$}} {{{workflow.name}}} $(HOME) $$ {{channel:task=;name=x;type=String;}} \\ ' \" 猫\n"
    seen = seen_by_train(kubeflow.run(compile_toy(train_with={"text": text})).succeeded())
    assert seen["text"] == text
    assert seen["span"] == 2**60 + 1
    assert seen["odd"] == "{{$.inputs.parameters['pipefit_image']}} $(HOME) $$ é"


def test_runtime_parameters_keep_their_defaults_and_types(kubeflow, compile_toy):
    package = compile_toy(
        train_with={
            "steps": RuntimeParameter("train-steps", int, default=0),
            "rate": RuntimeParameter("Rate", float, default=0.5),
            "note": RuntimeParameter("note", str),
        }
    )
    for given, expected in [
        ({"note": ""}, "[0, 0.5, '']"),
        ({"note": "a", "train-steps": 7, "Rate": 2.0}, "[7, 2.0, 'a']"),
    ]:
        seen = seen_by_train(kubeflow.run(package, given).succeeded())
        assert str([seen["steps"], seen["rate"], seen["note"]]) == expected


def test_a_data_path_may_be_a_runtime_parameter(kubeflow, project):
    data = RuntimeParameter("data", str, default=str(project / "data/toy"))
    package = compile_pipeline(project, toy_pipeline(data, "/mnt/work/serving"), VOLUME)
    (kubeflow.claim("work") / "new").mkdir()
    (kubeflow.claim("work") / "new/score").write_text("0.8")
    kubeflow.run(package).succeeded()
    kubeflow.run(package, {"data": "/mnt/work/new"}).succeeded()
    assert served(kubeflow) == ["0.5", "0.8"]
    assert "/home/me/data does not exist" in kubeflow.run(package, {"data": "/home/me/data"})["DataProbe"].log


def test_a_serving_folder_given_at_run_time_must_outlive_the_pod(kubeflow, project):
    package = compile_pipeline(project, toy_pipeline(serving=RuntimeParameter("to", str)), VOLUME)
    run = kubeflow.run(package, {"to": json.dumps({"filesystem": {"base_directory": "/tmp/serving"}})})
    assert run["Pusher"].state == "failed" and "would vanish" in run["Pusher"].log


@pytest.mark.parametrize("root", ["minio://mlpipeline/v2/artifacts", "s3://bucket"])
def test_without_access_to_the_clusters_store_the_run_says_where_the_model_is(kubeflow, project, root):
    run = kubeflow.run(compile_pipeline(project, toy_pipeline()), default_root=root).succeeded()
    uri = run["Pusher"].artifacts["pushed_model"]["uri"]
    assert f"The model is at {uri}." in run["Pusher"].log and "no baseline" in run["Pusher"].log
    assert kubeflow.files(uri)["saved_model.pb"] == b"0.5"


def test_a_minio_address_without_a_key_gets_one_line(kubeflow, project):
    log = kubeflow.run(compile_pipeline(project, toy_pipeline("minio://data/toy")))["DataProbe"].log
    assert log.splitlines()[-1].startswith("DataProbe cannot use minio://data/toy: the pod has no key")


def test_importers_values_and_unions_on_a_gs_root(kubeflow, project):
    (project / "data/number").write_text("40")
    imported = Importer(str(project / "data/number"), artifacts.Integer).with_id("number_importer")
    one = component(toy.Add, {"total": artifacts.Integer}, more=1).with_id("1st.add")
    numbers = union([imported.outputs["result"], one.outputs["total"]])
    both = component(toy.Add, {"total": artifacts.Integer}, numbers=numbers, more=1).with_id("sum-driver")
    package = compile_pipeline(project, pipeline_of(imported, one, both, root="gs://bucket/root/"))

    for number, total in [("40", b"42"), ("50", b"52")]:
        (project / "data/number").write_text(number)
        uri = kubeflow.run(package).succeeded()["sum-driver"].artifacts["total"]["uri"]
        assert uri.startswith("gs://bucket/root/toy/") and kubeflow.files(uri) == {"value": total}


def test_a_users_mistake_prints_without_a_traceback_and_stops_what_follows(tmp_path, project):
    (project / "data/toy/score").write_text("")
    read = component(toy.Read, {"examples": artifacts.Examples}, input_base="/app/data/toy")
    train = component(toy.Train, {"model": artifacts.Model}, examples=read.outputs["examples"])
    kubeflow = Kubeflow(tmp_path, project, environment={"PYTHONPATH": str(REPOSITORY)})
    run = kubeflow.run(compile_pipeline(project, pipeline_of(read, train)))

    usage, message = run["Read"].log.splitlines()
    assert '"status": "failed"' in usage and message == "The score file is empty. Write a number in it."
    assert run["Train"].state == "skipped"


class Leak(toy.BaseExecutor):
    def Do(self, inputs, outputs, properties):
        raise RuntimeError("cannot open s3://key:" + "hunter" + "2@bucket/data")


def test_traceback_in_a_pod_is_redacted(kubeflow, project):
    log = kubeflow.run(compile_pipeline(project, pipeline_of(component(Leak, {}))))["Leak"].log
    assert "RuntimeError: cannot open s3://" in log
    assert "hunter2" not in log


@pytest.mark.parametrize("host", [*stores.KUBEFLOW_STORES, None, "dns is down"])
def test_kubeflows_store_is_found_under_either_name(monkeypatch, host):
    def look_up(name, port):
        if name != host:
            raise socket.gaierror(socket.EAI_AGAIN if host == "dns is down" else socket.EAI_NONAME, "")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(stores.os, "environ", environment := {"MINIO_ACCESS_KEY": "dummy"})
    if host == "dns is down":
        with pytest.raises(UserError, match="DNS"):
            stores.has_access("minio://mlpipeline")
    else:
        assert stores.has_access("minio://mlpipeline") == bool(host)
        assert environment.get("MINIO_ENDPOINT_URL") == (host and f"http://{host}:9000")


def test_the_probe_names_the_span_that_is_read_and_the_one_that_is_skipped(kubeflow, project):
    write_records(project / "data/spans", {"span-1/a.tfrecord": tfrecord(GOOD), "span-2/.keep": b""})
    input_config = {"splits": [{"name": "all", "pattern": "span-{SPAN}/*"}]}
    step = toy.components.ImportExampleGen(input_base="/app/data/spans", input_config=input_config)
    log = kubeflow.run(compile_pipeline(project, pipeline_of(step)))["DataProbe"].log
    assert "ImportExampleGen reads span 1." in log
    assert "span 2 in " in log
