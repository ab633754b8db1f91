import pytest

from tests.local.helpers import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
