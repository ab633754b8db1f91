"""Beam arguments, and workers in other processes. tests/services/test_prism.py has workers behind a job server."""

import os
import socket
import tempfile
from pathlib import Path

import apache_beam as beam
import psutil
import pytest

from pipefit.errors import UserError
from pipefit.records import pieces
from pipefit.steps.beam import has_remote_workers, make_pipeline, read_options
from pipefit.steps.beam_workers import beam_workers
from pipefit.steps.describe import describe
from pipefit.steps.execute import run_step
from pipeline.configs import Settings
from pipeline.pipeline import create_pipeline
from tests.data_cases import make_record, write_records
from tests.steps.beam_results import assert_same_results, vocabulary

TWO_PROCESSES = "--direct_running_mode=multi_processing --direct_num_workers=2"
DATAFLOW = "--runner=DataflowRunner --project=none --region=none --temp_location=gs://none/tmp"


def steps_of(**settings):
    return {step.id: step for step in describe(create_pipeline(Settings(**settings)))}


def run(step_ids, folder, **settings):
    steps, made = steps_of(**settings), {}
    for step in map(steps.get, step_ids):
        folders = {key: str(folder / key) for key in step.outputs}
        made |= run_step(step, {key: made[key] for key in step.inputs}, folders, pipeline_name="test", run_id="run")
    return {key: artifact.uri for key, (artifact,) in made.items()}


def test_worker_processes_give_the_results_of_one_process(tmp_path, monkeypatch):
    data = str(write_records(tmp_path / "data", {"all.record": [make_record(index) for index in range(60)]}))
    monkeypatch.setattr(pieces, "TASK_BYTES", os.path.getsize(f"{data}/all.record") // 4)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.chdir(tmp_path)  # So that workers find `components` only if they are told where it is.
    monkeypatch.delenv("PYTHONPATH", raising=False)
    step_ids = ["ImportExampleGen", "StatisticsGen", "SchemaGen", "ExampleValidator", "Transform"]

    alone = run(step_ids, tmp_path / "alone", data=data)
    together = run(step_ids, tmp_path / "together", data=data, beam_args=TWO_PROCESSES)

    assert len(list(Path(together["examples"], "Split-train").iterdir())) == 4
    assert len(vocabulary(together)) > 1
    assert_same_results(alone, together)
    assert not list(temporary.glob("pipefit*")) and not list(temporary.glob("beam*"))


def test_workers_are_other_processes_on_loopback_and_their_errors_come_back_plain():
    runner_pid = os.getpid()

    def complain(_):
        listening = [each for each in psutil.net_connections() if each.pid == runner_pid and each.status == "LISTEN"]
        addresses = {each.laddr.ip.removeprefix("::ffff:") for each in listening}
        raise UserError(f"It's elsewhere: {os.getpid() != runner_pid}.\nListening on {', '.join(addresses)}.")

    step = steps_of(beam_args="--direct_running_mode=multi_processing")["StatisticsGen"]
    with pytest.raises(UserError) as raised, beam_workers(step, [], []) as workers, workers.make_pipeline() as pipeline:
        _ = pipeline | beam.Impulse() | beam.Map(complain)
    assert str(raised.value) == "It's elsewhere: True.\nListening on 127.0.0.1."


def test_a_components_own_arguments_beat_those_for_all():
    pipeline = create_pipeline(Settings(beam_args="--direct_num_workers=2 --job_name=all"))
    next(node for node in pipeline.components if node.id == "Transform").with_beam_pipeline_args(["--job_name=own"])
    given = {step.id: read_options(step.beam_args).get_all_options() for step in describe(pipeline) if step.beam_args}
    assert {name: (options["job_name"], options["direct_num_workers"]) for name, options in given.items()} == {
        "ImportExampleGen": ("all", 2),
        "StatisticsGen": ("all", 2),
        "ExampleValidator": ("all", 2),
        "Transform": ("own", 2),
    }


@pytest.mark.parametrize(
    "name", ["DirectRunner", "direct", "SwitchingDirectRunner", "apache_beam.runners.direct.direct_runner.DirectRunner"]
)
def test_the_direct_runner_downloads_nothing(name):
    assert type(make_pipeline(["--runner", name]).runner).__name__ == "FnApiRunner"


def test_zero_workers_means_the_granted_cores(monkeypatch):
    monkeypatch.setenv("PIPEFIT_GRANT_MILLICPU", "6500")
    assert read_options(["--direct_num_workers=0"]).get_all_options()["direct_num_workers"] == 7


@pytest.mark.parametrize(
    ("arguments", "remote"),
    [
        (TWO_PROCESSES, False),
        ("--runner=PrismRunner", False),
        ("--runner=FlinkRunner", False),
        ("--runner=FlinkRunner --flink_master=flink:8081", True),
        ("--runner=FlinkRunner --environment_type=DOCKER", True),
        ("--runner=SparkRunner", False),
        ("--runner=SparkRunner --spark_master_url=spark://spark:7077", True),
        ("--runner=PortableRunner --environment_type=LOOPBACK", False),
        ("--runner=PortableRunner --environment_type=EXTERNAL", True),
        ("--runner=DataflowRunner --environment_type=LOOPBACK", True),
    ],
)
def test_which_workers_are_remote(arguments, remote):
    assert has_remote_workers(read_options(arguments.split())) is remote


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (DATAFLOW, "Beam's own image, which lacks TFX"),
        (f"{DATAFLOW} --sdk_container_image=workers:1", "Dataflow's workers cannot read .*data/sample"),
        ("--no_wait_until_finish", "before it has a result"),
        ("--runner=DaskRunner", "wrong results"),
        ("--runner=Flnk", "Unexpected pipeline runner: Flnk"),
        ("--direct_num_workers=two", "cannot read its arguments"),
    ],
)
def test_what_cannot_give_a_result_is_refused_before_any_work(tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(socket, "socket", None)  # A refusal that came late must not reach any service.
    with pytest.raises(UserError, match=message):
        run(["ImportExampleGen"], tmp_path, beam_args=arguments)
    assert not list((tmp_path / "examples").iterdir())
