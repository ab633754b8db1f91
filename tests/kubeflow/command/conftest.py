import pytest

from tests.kubeflow.command.server import serving


@pytest.fixture
def kubeflow():
    with serving() as server:
        yield server


@pytest.fixture
def shared_kubeflow():
    with serving(users={"secret-of-a": "team-a", "secret-of-b": "team-b"}) as server:
        yield server
