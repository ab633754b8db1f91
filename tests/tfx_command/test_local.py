import json

import pytest

from tests.kubeflow.command.helpers import PROJECT, complaint_of, output_of, tfx

RUNNER = "--pipeline-path=local_runner.py"


@pytest.fixture
def user(tmp_path):
    variables = {"LOCAL_HOME": "home", "PIPEFIT_OUTPUT": "output", "PIPEFIT_SUMMARY": "summary.json"}
    return {name: str(tmp_path / path) for name, path in variables.items()} | {"PIPEFIT_PIPELINE_NAME": "detector"}


def test_the_life_of_a_local_pipeline(user, tmp_path):
    def local(*words, cwd=PROJECT, **more):
        return tfx(*words, "--engine=local", cwd=cwd, **user, **more)

    output_of(local("pipeline", "compile", RUNNER))
    assert not any(tmp_path.iterdir())
    output_of(local("pipeline", "create", RUNNER))
    output_of(local("pipeline", "update", RUNNER))
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert output_of(local("pipeline", "list")).splitlines()[-1] == "detector"

    output_of(local("run", "create", "--pipeline-name=detector", cwd=tmp_path, PIPEFIT_UNTIL="ImportExampleGen"))
    assert json.loads((tmp_path / "summary.json").read_text())["steps"]["ImportExampleGen"]["status"] == "succeeded"

    assert "no local pipeline" in complaint_of(local("pipeline", "delete", "--pipeline-name=.."))
    output_of(local("pipeline", "delete", "--pipeline-name=detector"))
    assert not any((tmp_path / "home").iterdir())


def test_the_local_runner_is_not_run_by_mistake(user, tmp_path):
    assert "--engine=local" in complaint_of(tfx("pipeline", "compile", RUNNER, cwd=PROJECT, **user))
    assert not (tmp_path / "output").exists()
