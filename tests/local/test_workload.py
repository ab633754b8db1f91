from pipefit.history import StepRecord
from pipefit.local import cache
from pipefit.steps.outside_files import file_digest
from pipefit.steps.step import Step

from tfx.proto.trainer_pb2 import TrainArgs  # isort: skip
from tfx.utils.proto_utils import proto_to_json  # isort: skip


def workload(steps=5, size=256, upstream="usual"):
    properties = {"train_args": proto_to_json(TrainArgs(num_steps=steps)), "custom_config": f'{{"size": {size}}}'}
    step = Step(id="Trainer", component="Trainer", executor="a.Executor", properties=properties)
    return cache.workload_digest(step, [StepRecord(code_digest=upstream)])


def test_a_workload_is_the_same_for_any_number_of_training_steps():
    assert workload() == workload(steps=1200)
    assert len({workload(), workload(size=512), workload(upstream="another model")}) == 3


def test_only_the_projects_own_code_counts(tmp_path):
    (own := tmp_path / "model.py").write_text("WIDTH = 1")
    before = cache.code_digest([str(own)], file_digest)
    assert cache.code_digest([str(own), cache.__file__], file_digest) == before
    own.write_text("WIDTH = 2")
    assert cache.code_digest([str(own)], file_digest) != before
