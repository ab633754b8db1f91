"""Each command, as a subprocess of TFX's own script."""

import socket

import pytest

from pipefit.kubeflow.command.login import COOKIE, TOKEN, TOKEN_FILE
from tests.kubeflow.command.helpers import DIGEST, PROJECT, complaint_of, output_of, package, stand_in_builder, tfx

RUNNER = f"--pipeline-path={PROJECT / 'kubeflow_runner.py'}"
NAME = "--pipeline-name=detector"
both_spellings = pytest.mark.parametrize("engine", [[], ["--engine", "kubeflow"]], ids=["auto", "kubeflow"])


def images_of(version):
    executors = version["pipeline_spec"]["pipeline_spec"]["deploymentSpec"]["executors"]
    return {executor["container"]["image"] for executor in executors.values()}


def test_the_template_from_create_to_run(shared_kubeflow, tmp_path):
    kubeflow, calls = shared_kubeflow, stand_in_builder(tmp_path, "docker")
    where = (f"--endpoint={kubeflow.endpoint}", "--namespace=team-a")
    user = {TOKEN: "secret-of-a", "PIPEFIT_BUILDER": str(tmp_path / "docker"), "PIPEFIT_PIPELINE_NAME": "detector"}
    user |= {"PIPEFIT_IMAGE": "localhost:5000/detector:1", "cwd": tmp_path}

    created = output_of(tfx("pipeline", "create", RUNNER, *where, "--build-image", **user))
    [(pipeline_id, pipeline)], [first] = kubeflow.pipelines.items(), kubeflow.versions.values()
    assert f"{kubeflow.endpoint}/#/pipelines/details/{pipeline_id}" in created
    assert (pipeline["name"], pipeline["namespace"]) == ("detector", "team-a")
    assert images_of(first) == {f"localhost:5000/detector@{DIGEST}"}
    assert calls.read_text().splitlines() == [
        f"build --platform=linux/amd64 --tag=localhost:5000/detector:1 {PROJECT}",
        "push localhost:5000/detector:1",
    ]

    calls.unlink()
    assert "tfx pipeline update" in complaint_of(tfx("pipeline", "create", RUNNER, *where, "--build-image", **user))
    assert not calls.exists()

    changed = {"PIPEFIT_PROFILE": "gpu", "PIPEFIT_OUTPUT": "gs://bucket/root"}
    output_of(tfx("pipeline", "update", "--engine=kubeflow", RUNNER, *where, "--build-image", **user, **changed))
    assert "--build-arg=GPU=1" in calls.read_text()

    (tmp_path / "pipeline.yaml").unlink()
    output_of(tfx("run", "create", NAME, *where, **user))
    [run] = kubeflow.runs.values()
    assert run["pipeline_version_reference"]["pipeline_version_id"] == list(kubeflow.versions)[1]
    assert run["runtime_config"] == {"parameters": {}, "pipeline_root": "gs://bucket/root"}


def test_an_update_says_how_to_keep_the_built_image_and_its_cache(kubeflow, tmp_path):
    stand_in_builder(tmp_path, "docker")
    built, tag = f"localhost:5000/detector@{DIGEST}", "localhost:5000/detector:1"

    def command(verb, image, *flags):
        user = {"PIPEFIT_BUILDER": str(tmp_path / "docker"), "PIPEFIT_IMAGE": image, "cwd": tmp_path}
        return output_of(tfx("pipeline", verb, RUNNER, "--endpoint", kubeflow.endpoint, *flags, **user))

    command("create", tag, "--build-image")
    assert f"repeat this command with PIPEFIT_IMAGE={built}\n" in command("update", tag)
    assert "run again" not in command("update", built)
    first, by_tag, last = kubeflow.versions.values()
    assert images_of(by_tag) == {tag} and last["pipeline_spec"] == first["pipeline_spec"]


def test_compile_needs_no_server(tmp_path):
    said = output_of(tfx("pipeline", "compile", "--engine=kubeflow", RUNNER, cwd=tmp_path, PIPEFIT_IMAGE="me/a:1"))
    assert str(tmp_path / "pipeline.yaml") in said
    assert "image: me/a:1" in (tmp_path / "pipeline.yaml").read_text()


@both_spellings
def test_the_life_of_a_run(kubeflow, engine):
    def command(*words):
        return output_of(tfx(*words, *engine, "--endpoint", kubeflow.endpoint))

    pipeline = kubeflow.upload_pipeline(package(with_platform=bool(engine)), "detector")
    assert pipeline["pipeline_id"] in command("pipeline", "list")
    created = command("run", "create", NAME)
    [(run_id, run)] = kubeflow.runs.items()
    assert f"{kubeflow.endpoint}/#/runs/details/{run_id}" in created
    assert run["runtime_config"]["pipeline_root"] == "s3://bucket/root"
    run["state"] = "RUNNING"
    assert f"{run_id}  RUNNING" in command("run", "status", NAME, "--run-id", run_id)
    command("run", "terminate", "--run-id", run_id)
    assert run["state"] == "CANCELING"
    command("pipeline", "delete", NAME)
    assert (kubeflow.pipelines, kubeflow.versions) == ({}, {})
    assert f"{run_id}  CANCELING" in command("run", "list", NAME)
    command("run", "delete", "--run-id", run_id)
    assert not kubeflow.runs


def test_runtime_parameters_get_their_types_and_every_page_of_runs_is_listed(kubeflow):
    declared = {"steps": {"parameterType": "NUMBER_INTEGER"}, "note": {"parameterType": "STRING"}}
    kubeflow.upload_pipeline(package(parameters=declared), "detector")
    given = ("--runtime-parameter=steps=5", "--runtime-parameter", "note=a=5")
    output_of(tfx("run", "create", NAME, *given, KF_PIPELINES_ENDPOINT=kubeflow.endpoint))
    [run] = kubeflow.runs.values()
    assert run["runtime_config"]["parameters"] == {"steps": 5, "note": "a=5"}

    for _ in range(250):
        kubeflow.create_run({key: run[key] for key in ("experiment_id", "pipeline_version_reference")})
    lines = output_of(tfx("run", "list", NAME, KF_PIPELINES_ENDPOINT=kubeflow.endpoint)).splitlines()
    assert [line.split()[0] for line in lines[-251:]] == list(reversed(kubeflow.runs))


def test_logins(shared_kubeflow, tmp_path):
    shared_kubeflow.upload_pipeline(package(), "of-a", "team-a")
    shared_kubeflow.upload_pipeline(package(), "of-b", "team-b")
    (tmp_path / "token").write_text("secret-of-a\n")
    listing = ("pipeline", "list", "--endpoint", shared_kubeflow.endpoint, "-n", "team-a")
    for login in ({TOKEN_FILE: str(tmp_path / "token")}, {COOKIE: "oauth2_proxy_kubeflow=secret-of-a"}):
        said = output_of(tfx(*listing, **login))
        assert "of-a" in said and "of-b" not in said and "secret" not in said
    assert complaint_of(tfx(*listing, **{TOKEN: "stale"})) == (
        f"Kubeflow at {shared_kubeflow.endpoint} refused the login (HTTP 401). "
        f"Renew {TOKEN}: it is wrong or has expired."
    )
    assert "Check --namespace" in complaint_of(tfx(*listing, **{TOKEN: "secret-of-b"}))


def test_an_unreachable_endpoint_is_reported_before_any_work():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        line = complaint_of(tfx("pipeline", "create", RUNNER, "--endpoint", endpoint, "--build-image"))
    assert line.startswith(f"Cannot reach Kubeflow at {endpoint}: Connection refused.")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("run", "list", NAME), 'no pipeline "detector"'),
        (("run", "terminate", "--run-id=1"), "no run 1"),
        (("pipeline", "update", "--pipeline-path=missing.py"), "no file missing.py"),
        (("pipeline", "list", "--engine=kubflow"), "no engine 'kubflow'"),
        (("run", "create", NAME, "--runtime-parameter=steps"), "--runtime-parameter=NAME=VALUE"),
    ],
)
def test_what_does_not_exist(kubeflow, words, message):
    assert message in complaint_of(tfx(*words, "--endpoint", kubeflow.endpoint))
