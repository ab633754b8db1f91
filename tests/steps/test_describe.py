"""Both runners refuse unsupported control flow by name, before they write anything."""

import pytest
from tfx.dsl.component.experimental.annotations import Parameter
from tfx.dsl.control_flow.for_each import ForEach
from tfx.orchestration.kubeflow.decorators import FinalStatusStr, exit_handler

from pipefit.errors import UserError
from pipefit.local import LocalRunner
from tests.kubeflow import toy
from tests.kubeflow.helpers import compile_pipeline, make_project


@exit_handler
def Notify(final_status: Parameter[str]):
    print(final_status)


def create_exit_handler_nodes():
    return [Notify(final_status=FinalStatusStr())]


def create_for_each_nodes():
    read = toy.component(toy.Read, {"examples": toy.artifacts.Examples}, input_base="/app/data/toy")
    with ForEach(read.outputs["examples"]) as examples:
        return [read, toy.component(toy.Train, {"model": toy.artifacts.Model}, examples=examples)]


@pytest.mark.parametrize(
    ("create_nodes", "message"),
    [
        (create_exit_handler_nodes, r"Notify is an exit handler \(@exit_handler, .* `final_status`"),
        (create_for_each_nodes, "Train is inside a ForEach"),
    ],
    ids=["exit_handler", "ForEach"],
)
def test_unsupported_control_flow_is_refused_by_name(tmp_path, create_nodes, message):
    with pytest.raises(UserError, match=message):
        compile_pipeline(make_project(tmp_path / "project"), toy.pipeline_of(*create_nodes()))
    with pytest.raises(UserError, match=message):
        LocalRunner().run(toy.pipeline_of(*create_nodes(), root=str(tmp_path / "output")))
    assert [path.name for path in tmp_path.iterdir()] == ["project"]
