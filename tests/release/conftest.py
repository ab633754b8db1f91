import pytest

from tests.release.helpers import unpack_release


@pytest.fixture
def project(tmp_path):
    return unpack_release(tmp_path)
