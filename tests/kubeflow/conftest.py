import pytest

from tests.kubeflow.helpers import make_project
from tests.kubeflow.launcher import Kubeflow, in_this_process


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "project")


@pytest.fixture
def kubeflow(tmp_path, project):
    return Kubeflow(tmp_path, project, start=in_this_process)
