import json
import os
import re
import signal

import ml_metadata as mlmd
import pytest
from ml_metadata.proto import metadata_store_pb2

from pipefit.history import read_history
from pipefit.resources import MI
from tests.local.helpers import RUNNER, wait_until

HOG = "held = b'x' * (300 << 20); time.sleep(0.3)"
CHILD_HOG = """subprocess.run([sys.executable, "-c", "import time; held = b'x' * (300 << 20); time.sleep(5)"])"""
# Train starts a child, holds the interpreter lock, and only goes on in a later run.
STALL = """
if not os.path.exists("stalled"):
    subprocess.Popen(["sleep", "100"]); pathlib.Path("stalled").touch(); sum(range(10**11))
"""


def test_a_run_is_measured_summarised_and_recorded(project):
    project.ran(train="held = b'x' * (80 << 20); del held; print('noise'); time.sleep(0.5)")
    train, read = (project.summary["steps"][name] for name in ("Train", "Read"))
    assert train["peak_memory_bytes"] - read["peak_memory_bytes"] == pytest.approx(80 * MI, abs=10 * MI)
    assert train["cpu_seconds"] > 0 and train["wall_seconds"] > 0
    assert "noise" not in project.printed and "\x1b" not in project.printed
    with open(train["log"]) as log:
        assert "noise" in log.read()
    assert re.search(r"Train +succeeded +[\d.]+ s +100m +[\d.]+ +200Mi +\d+Mi", project.printed)
    assert f"Pushed: {project.summary['pushed_model']}" in project.printed
    assert [run.model_dump(mode="json") for run in read_history(project.output)] == [project.summary]
    assert not project.processes() and not (project.output / ".pipefit-scratch").exists()

    config = metadata_store_pb2.ConnectionConfig(sqlite={"filename_uri": str(project.output / "metadata.db")})
    store = mlmd.MetadataStore(config)
    (execution,) = store.get_executions_by_context(store.get_context_by_type_and_name("node", "toy.Train").id)
    events = {event.path.steps[0].key: event.type for event in store.get_events_by_execution_ids([execution.id])}
    assert execution.last_known_state == execution.COMPLETE
    assert events == {"examples": metadata_store_pb2.Event.INPUT, "model": metadata_store_pb2.Event.OUTPUT}


@pytest.mark.parametrize("hog", [HOG, CHILD_HOG])
def test_a_step_is_stopped_at_its_limit(project, hog):
    statuses = project.run(train=hog)
    assert (statuses["Train"], statuses["Pusher"], project.exit_code) == ("out_of_memory", "skipped", 1)
    assert re.search(
        r"Train ran out of memory: it reached .+ against a limit of 200Mi, after \d+ s.\n"
        r"Raise components.Train.memory in resources.yaml, or run `pipefit tune`. Finished steps are kept.\n$",
        project.printed,
    )
    assert not project.pushed() and not list(project.output.glob("artifacts/Train/*"))


def test_a_run_resumes_once_the_limit_is_raised_and_the_cache_hides_no_low_limit(project):
    project.run(train=HOG)
    project.grant(Train={"memory": "500Mi"})
    assert project.ran(train=HOG) - {"Aside"} == {"Train", "Judge", "Pusher"}
    project.grant()
    assert project.run(train=HOG)["Train"] == "out_of_memory"


def test_memory_grows_on_request_up_to_the_ceiling_and_for_no_other_cause(project):
    assert project.run(train=HOG, retry_memory_up_to="300Mi")["Train"] == "out_of_memory"
    assert project.summary["steps"]["Train"]["memory_limit_bytes"] == 300 * MI
    assert project.run(train="os.kill(os.getpid(), 9)", retry_memory_up_to="1Gi")["Train"] == "failed"
    assert "Trying again" not in project.printed and "crashed" in project.printed
    project.ran(train=HOG, retry_memory_up_to="1Gi")
    train = project.summary["steps"]["Train"]
    assert (train["exceeded_limits"], train["memory_limit_bytes"]) == ([200 * MI], 400 * MI)


def test_a_failure_shows_its_cause_and_its_log(project):
    assert project.run(train="raise ValueError('[red]no such colour')")["Train"] == "failed"
    log = project.summary["steps"]["Train"]["log"]
    assert re.search(r"Train failed. ValueError: \[red]no such colour\n  at .*steps.py, line \d+\n", project.printed)
    assert log in project.printed and "Traceback" not in project.printed


def test_a_step_sees_its_grant_and_no_gpu_without_one(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project.grant(Train={"gpu": 1, "cpu": "500m"})
    project.ran(train="pathlib.Path('seen').write_text(json.dumps(dict(os.environ)))")
    seen = json.loads((project.folder / "seen").read_text())
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["TF_NUM_INTRAOP_THREADS"]) == ("-1", "1")
    assert seen["PIPEFIT_GRANT_MEMORY"] == str(200 * MI)
    assert project.printed.count("Train asks for a GPU, but this machine has none") == 1


def test_independent_steps_overlap(project):
    meet = "pathlib.Path('{}').touch()\nwhile not os.path.exists('{}'): time.sleep(0.01)"
    assert {"Aside", "Train"} <= project.ran(aside=meet.format("a", "b"), train=meet.format("b", "a"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_nothing_and_the_next_one_finishes(project, stop):
    process = project.start(train=STALL)
    wait_until((project.folder / "stalled").exists)
    os.killpg(process.pid, stop)
    project.finish(process)
    assert (project.summary["status"], project.exit_code) == ("failed", 130 if stop == signal.SIGINT else -9)
    assert ("Interrupted" if stop == signal.SIGINT else "has not finished") in project.summary["error"]
    assert "Traceback" not in project.printed
    wait_until(lambda: not project.processes(), seconds=10)
    assert project.ran(train=STALL) - {"Aside"} == {"Train", "Judge", "Pusher"}
    assert project.pushed() == ["5"] and len(list(project.output.glob("artifacts/Train/*"))) == 1


def test_ctrl_c_does_not_wait_for_all_the_data_to_be_read(project):
    slow_disk = """
import pathlib, time, pipefit.local.cache
pipefit.local.cache.file_digest = lambda path: (pathlib.Path(path + ".read").touch(), time.sleep(0.5), "")[-1]
"""
    project.write("runner.py", slow_disk + RUNNER)
    for number in range(20):
        project.write(f"data/{number:02d}", "")
    process = project.start(until="Read")
    wait_until((project.folder / "data/00.read").exists)
    process.send_signal(signal.SIGINT)
    assert (project.finish(process)["Read"], project.exit_code) == ("skipped", 130)
    assert "Traceback" not in project.printed and not (project.folder / "data/19.read").exists()


def test_a_step_killed_while_it_waits_for_room_fails_without_a_traceback(project):
    # Each asks for the whole machine, and whichever starts first kills the other's waiting process.
    project.grant(Aside={"cpu": 256}, Train={"cpu": 256})
    kill = """
import psutil
me = psutil.Process()
while not (others := {each.parent() for each in me.parent().children(recursive=True)} - {me, me.parent()}):
    time.sleep(0.05)
time.sleep(0.5); others.pop().kill(); time.sleep(0.2)
"""
    project.run(until="Read")
    assert "failed" in project.run(aside=kill, train=kill).values()
    assert "something outside the pipeline killed it" in project.printed and "Traceback" not in project.printed


def test_a_step_that_waits_for_room_does_not_start_after_a_failure(project):
    project.grant(Aside={"cpu": 256}, Train={"cpu": 256})
    project.run(until="Read")
    statuses = project.run(aside="time.sleep(0.3); 1 / 0", train="time.sleep(0.3); 1 / 0")
    assert {statuses["Aside"], statuses["Train"]} == {"failed", "skipped"}


def test_a_tilde_that_no_shell_expanded_is_the_home_folder(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder / "home"))
    project.ran(output="~/out")
    assert project.summary["pushed_model"].startswith(f"{project.folder}/home/out/serving/")
    assert not (project.folder / "~").exists()


def test_a_second_run_waits_for_the_first(project):
    gate = "pathlib.Path('inside').touch()\nwhile not os.path.exists('go'): time.sleep(0.01)"
    first = project.start(train=gate)
    wait_until((project.folder / "inside").exists)
    second = project.start(train=gate)
    assert "Another run is using" in second.stdout.readline()
    project.write("go", "")
    project.finish(first)
    assert set(project.finish(second).values()) == {"cached"}
    assert project.pushed() == ["5"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"until": "Trian"}, "Did you mean 'Train'?"),
        ({"output": "out [v2]"}, "as patterns"),
        ({"output": "s3://bucket/out"}, "needs a local folder"),
        ({"retry_memory_up_to": "4GB"}, "--retry-memory-up-to"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(project, options, message):
    assert project.run(**options) == {}
    assert message in project.printed and message in project.summary["error"] and project.exit_code == 1
    assert not project.output.exists()
