import pytest

from tests.services.kubernetes import control_plane


@pytest.fixture(scope="session")
def running_cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


@pytest.fixture
def cluster(running_cluster):
    """The session's one control plane, with no nodes and no pods."""
    running_cluster.reset()
    return running_cluster
