"""Real pods of a compiled package, served as Kubeflow serves them: in an Argo workflow and archived logs."""

import base64
import gzip
import json
import uuid

import pytest

from pipefit.kubeflow import modifiers
from pipefit.kubeflow.command.client import Client
from pipefit.resources import MI, load_resources
from pipefit.sizing.kubeflow_runs import read_kubeflow_runs
from tests.kubeflow import launcher
from tests.kubeflow.command.server import serving
from tests.kubeflow.helpers import compile_pipeline, make_project
from tests.kubeflow.toy import toy_pipeline
from tests.sizing.histories import keep, pipefit, record, run_of

OUT_OF_MEMORY = {"phase": "Failed", "message": "main: OOMKilled (exit code 137)"}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The package, its first run, and a second in which Kubeflow's cache was used."""
    folder = tmp_path_factory.mktemp("kubeflow")
    project, volume = make_project(folder / "project"), modifiers.volume("work", at="/mnt/work")
    package = compile_pipeline(project, toy_pipeline(serving="/mnt/work/serving"), volume)
    cluster = launcher.Kubeflow(folder, project, start=launcher.in_this_process)
    return package, cluster.run(package).succeeded(), cluster.run(package).succeeded()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIPEFIT_KUBEFLOW_TOKEN", "secret")
    (tmp_path / "resources.yaml").write_text("components:\n  Train: {cpu: 1, memory: 1Gi}\n")
    with serving(users={"secret": "team"}) as server:
        yield server


def publish(server, package, executions, name="toy", **endings):
    client = Client(server.endpoint, "team")
    pipeline = client.find_pipeline(name) or server.upload_pipeline(package.text, name, "team")
    run = client.create_run("any experiment", client.newest_version(pipeline), {}, None)
    nodes = [{"type": "DAG", "phase": "Succeeded"}, {"type": "Pod", "phase": "Succeeded", "displayName": "root-driver"}]
    for step, execution in executions.items():
        (main,) = package.pod(step)["spec"]["containers"]
        patch = {"containers": [main | {"command": ["/kfp-launcher/launch"], "args": main["command"] + main["args"]}]}
        node = {"type": "Pod", "phase": "Succeeded", "id": str(uuid.uuid4())} | endings.get(step, {})
        node |= {"inputs": {"parameters": [{"name": "pod-spec-patch", "value": json.dumps(patch)}]}}
        nodes.append(node | ({"type": "Skipped", "phase": "Skipped"} if execution.state == "cached" else {}))
        server.archived_logs[node["id"]] = f"launcher starts\n{execution.log}launcher ends\n"
    server.workflows[run["run_id"]] = {"status": {"nodes": {str(index): node for index, node in enumerate(nodes)}}}
    return run


def tune(server, *arguments):
    return pipefit("tune", "--resources", "resources.yaml", "--endpoint", server.endpoint, "-n", "team", *arguments)


def test_pods_give_their_measurements_and_cached_tasks_nothing(server, compiled):
    package, first, second = compiled
    publish(server, package, first)
    publish(server, package, first, name="other", Train=OUT_OF_MEMORY)
    publish(server, package, second)
    del server.workflows[publish(server, package, first)["run_id"]]  # Not started yet.

    measured, cached, waiting = read_kubeflow_runs(Client(server.endpoint, "team"), "toy", None, ["Train"], pytest.fail)
    usage, train = first["Train"].metadata("pipefit_usage"), measured.steps["Train"]
    assert (train.status, train.executor) == ("succeeded", "tests.kubeflow.toy.Train")
    assert (train.memory_limit_bytes, measured.input_bytes) == (1024 * MI, 3)
    for figure in ("peak_memory_bytes", "launcher_memory_bytes", "wall_seconds"):
        assert getattr(train, figure) == usage[figure] > 0
    assert cached.steps["Train"].status == waiting.steps["Train"].status == "skipped"


@pytest.mark.parametrize(
    ("message", "memory"),
    [
        ("main: OOMKilled (exit code 137)", 2176),
        ("OOMKilled (exit code 137)", 2176),
        ("wait: OOMKilled (exit code 137)", 1024),
        ("main: Error (exit code 137)", 1024),
    ],
)
def test_only_a_kill_for_the_steps_memory_raises_it(server, compiled, message, memory):
    package, first, _ = compiled
    publish(server, package, {"Train": first["Train"]}, Train={"phase": "Failed", "message": message})
    assert tune(server, "--write").exit_code == 0
    assert load_resources("resources.yaml").of("Train").memory_bytes == memory * MI


@pytest.mark.parametrize(("ending", "memory"), [("signal: killed", 2176), ("exit status 1", 1024)])
def test_a_kill_that_the_launcher_survived_counts_as_it_does_for_diagnose(server, compiled, ending, memory):
    package, first, _ = compiled
    failed = {"phase": "Failed", "message": "main: Error (exit code 1)", "id": "train"}
    publish(server, package, {"Train": first["Train"]}, Train=failed)
    server.archived_logs["train"] = f"F0501 10:00:41.000000 1 main.go:57] failed to execute component: {ending}\n"
    assert tune(server, "--write").exit_code == 0
    assert load_resources("resources.yaml").of("Train").memory_bytes == memory * MI


def test_a_workflow_that_argo_has_compressed(server, compiled):
    package, first, _ = compiled
    status = server.workflows[publish(server, package, first, Train=OUT_OF_MEMORY)["run_id"]]["status"]
    status["compressedNodes"] = base64.b64encode(gzip.compress(json.dumps(status.pop("nodes")).encode())).decode()
    assert "components.Train.memory: 2176Mi" in tune(server, "--write").stdout


def test_a_kill_on_the_cluster_outweighs_a_small_local_run(server, compiled, tmp_path):
    package, first, _ = compiled
    local = run_of(6, {"Train": record(300, executor="tests.kubeflow.toy.Train")})
    keep(tmp_path / "output", local.model_copy(update={"run_id": "20300101T000000.000000Z"}))
    publish(server, package, {"Train": first["Train"]}, Train=OUT_OF_MEMORY)
    assert "components.Train.memory: 2176Mi" in tune(server, "--write").stdout


def test_missing_logs_are_named(server, compiled):
    package, first, _ = compiled
    publish(server, package, {"Train": first["Train"]})
    server.archived_logs.clear()
    result = tune(server)
    assert "no archived log" in result.stderr
    assert "Not enough data" in result.stdout


def test_the_pipeline_must_be_clear(server, compiled):
    for name in ("toy", "other"):
        server.upload_pipeline(compiled[0].text, name, "team")
    assert "Name it with --pipeline. It has: toy, other." in tune(server).stderr
    assert "There is no pipeline tyo" in tune(server, "--pipeline", "tyo").stderr
    assert "toy has no runs" in tune(server, "--pipeline", "toy").stderr


@pytest.mark.parametrize("name", ["component", "PIPEFIT_GRANT_MEMORY", "PIPEFIT_GRANT_GPU"])
def test_a_pod_that_cannot_be_parsed_is_named(server, compiled, name):
    package, first, _ = compiled
    run = publish(server, package, {"Train": first["Train"]}, Train={"id": "train-pod"})
    workflow_text = json.dumps(server.workflows[run["run_id"]])
    server.workflows[run["run_id"]] = json.loads(workflow_text.replace(name, "renamed"))
    assert f"Excluded the pod train-pod of the run {run['run_id']}" in tune(server).stderr


def test_runs_beyond_the_default_count_and_finished_runs_without_a_workflow_are_named(server, compiled):
    run_ids = [publish(server, compiled[0], {})["run_id"] for _ in range(11)]
    server.runs[run_ids[-1]]["state"] = "SUCCEEDED"
    del server.workflows[run_ids[-1]]
    notices = tune(server).stderr
    assert "before the newest 10" in notices
    assert f"Excluded the run {run_ids[-1]}" in notices
    assert "before the newest" not in tune(server, "--last", "11").stderr
