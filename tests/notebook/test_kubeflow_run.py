import json

import pytest

from pipefit.errors import UserError
from pipefit.kubeflow.command.client import Client
from pipefit.notebook import KubeflowRun, kubeflow_run
from tests.kubeflow.command.helpers import package
from tests.kubeflow.command.server import serving
from tests.report.test_page import Page

TIMES = {"start_time": "2026-01-01T00:00:00Z", "end_time": "2026-01-01T00:01:05Z"}


@pytest.fixture
def started():
    spec = json.loads(package(with_platform=False))
    spec["root"]["dag"] = {"tasks": {name.lower(): {"taskInfo": {"name": name}} for name in ("Pusher", "Trainer")}}
    spec["root"]["dag"]["tasks"]["pusher"]["dependentTasks"] = ["trainer"]
    with serving() as kubeflow:
        pipeline, client = kubeflow.upload_pipeline(json.dumps(spec), "detector"), Client(kubeflow.endpoint)
        run_id = client.create_run("detector", client.newest_version(pipeline), {}, None)["run_id"]
        yield KubeflowRun(run_id, kubeflow.endpoint), kubeflow


def test_it_follows_the_steps_and_names_the_one_that_failed(started, monkeypatch, capsys):
    run, kubeflow = started
    stored, states = kubeflow.runs[run.id], iter(["RUNNING", "RUNNING", "FAILED"])

    def time_passes(_):
        stored["state"] = next(states)
        nodes = [{"display_name": name, "state": stored["state"], **TIMES} for name in ("trainer-driver", "trainer")]
        stored["run_details"] = {"task_details": nodes}

    monkeypatch.setattr(kubeflow_run.time, "sleep", time_passes)
    with pytest.raises(UserError, match=f"FAILED. Trainer failed.\nIts logs: .*{run.id}"):
        run.follow()
    printed = capsys.readouterr().out.replace(f"{run.id}: ", "").splitlines()
    assert printed == ["PENDING", "RUNNING; Trainer RUNNING", "FAILED; Trainer FAILED"]
    assert "Trainer failed 1 min 5 s Pusher" in Page(run._repr_html_()).text


def test_it_waits_out_a_gateway_that_is_down(started, monkeypatch, capsys):
    run, kubeflow = started
    answers = iter([(503, {}, "no healthy upstream"), (503, {}, "no healthy upstream"), None])

    def time_passes(_):
        kubeflow.instead, kubeflow.runs[run.id]["state"] = next(answers), "SUCCEEDED"

    monkeypatch.setattr(kubeflow_run.time, "sleep", time_passes)
    run.follow()
    assert capsys.readouterr().out.replace(f"{run.id}: ", "").splitlines() == [
        "PENDING",
        f"Trying again. Kubeflow at {kubeflow.endpoint} answered HTTP 503: no healthy upstream",
        "SUCCEEDED",
    ]


@pytest.mark.parametrize(("status", "patience", "message"), [(502, 0, "Call `follow"), (401, 600, "refused the login")])
def test_it_gives_up_after_a_long_outage_and_at_once_on_a_refusal(started, monkeypatch, status, patience, message):
    run, kubeflow = started
    answers = iter([(status, {}, "")])
    monkeypatch.setattr(kubeflow_run, "LONGEST_OUTAGE_SECONDS", patience)
    monkeypatch.setattr(kubeflow_run.time, "sleep", lambda _: setattr(kubeflow, "instead", next(answers)))
    with pytest.raises(UserError, match=message):
        run.follow()


def test_interrupting_leaves_the_run_going_until_it_is_terminated(started, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    run, _ = started
    monkeypatch.setattr(kubeflow_run.time, "sleep", interrupt)
    with pytest.raises(KeyboardInterrupt, match="goes on"):
        run.follow()
    assert run.state == "PENDING"
    run.terminate()
    run.terminate()
    assert run.state == "CANCELING"
