"""A step runs again when a file that its code reads has changed."""

import pytest

BEAM_ACTION = """
import apache_beam as beam
from pipefit.steps.beam import make_pipeline
with make_pipeline(["--direct_running_mode=multi_processing"]) as pipeline:
    pipeline | beam.Create(["opened.txt"]) | beam.Map(lambda path: open(path).read())
"""


def test_an_edited_file_reruns_the_step_that_opened_it_and_those_after_it(project):
    project.write("recipe.py", "BONUS = int(open('bonus.txt').read())\n")
    project.write("bonus.txt", "0")
    project.ran()
    project.write("unrelated.txt", "1")
    project.write("bonus.txt", "0")
    assert project.ran() == set()
    project.write("bonus.txt", "2")
    assert project.ran() == {"Train", "Judge", "Pusher"}
    assert project.pushed() == ["5", "7"]


@pytest.mark.services
def test_a_file_that_a_beam_worker_process_opens_is_tracked(project):
    project.grant(Aside={"memory": "2Gi"})
    project.write("opened.txt", "0")
    project.ran(aside=BEAM_ACTION, until="Aside")
    assert project.ran(aside=BEAM_ACTION, until="Aside") == set()
    project.write("opened.txt", "1")
    assert project.ran(aside=BEAM_ACTION, until="Aside") == {"Aside"}
