import pytest

from pipefit.errors import UserError
from pipefit.notebook.resource_edits import set_step
from pipefit.resources import GI, load_resources

TEXT = """components:
  Read: {cpu: 1, memory: 1Gi}
  Train:
    cpu: 1  # Measured.
    memory: 1Gi
    node_selector: {zone: a}  # Near the data.
    tolerations:
      - key: old
        operator: Exists
    # The last line.
profiles:
  gpu:
    Train: {gpu: 1}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "resources.yaml").write_text(TEXT)
    return tmp_path / "resources.yaml"


def test_values_replace_the_old_ones_and_comments_stay(file):
    placement = {"node_selector": {"pool": "big"}, "tolerations": [{"key": "dedicated", "value": "ml"}]}
    set_step(file, None, "Train", {"cpu": 2.5, "retries": 1, **placement})
    train = load_resources(file).of("Train")
    assert (train.cpu_millis, train.retries, train.node_selector) == (2500, 1, {"pool": "big"})
    assert [each.key for each in train.tolerations] == ["dedicated"]
    assert file.read_text().count("#") == 3
    set_step(file, None, "Train", {"tolerations": [], "node_selector": {}})
    assert not load_resources(file).of("Train").placement()


def test_with_a_profile_only_that_profile_changes(file):
    set_step(file, "gpu", "Read", {"memory": "4Gi"})
    assert [load_resources(file, name).of("Read").memory_bytes for name in (None, "gpu")] == [GI, 4 * GI]


@pytest.mark.parametrize(
    ("step", "values", "message"),
    [
        ("Trian", {"cpu": 1}, "no step Trian.*Train"),
        ("Train", {"memroy": "1Gi"}, "unknown key.*memory"),
        ("Train", {"cpu": 2, "memory": 4}, "Train.memory: "),
        ("Train", {"node_selector": {"a": "b}\n  x: {"}}, "node_selector"),
        ("Train", {"shared_memory": "2Gi"}, "shared memory counts as memory"),
    ],
)
def test_a_mistake_leaves_the_file_whole(file, step, values, message):
    with pytest.raises(UserError, match=message):
        set_step(file, None, step, values)
    assert file.read_text() == TEXT
