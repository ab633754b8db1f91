import subprocess
import sys
from pathlib import Path

import pytest

from pipefit.names import IMPORTER
from pipefit.resources import MI, StepResources, load_resources
from tests.data_cases import GOOD, write_records
from tests.local.helpers import Project
from tests.sizing.histories import keep, pipefit, record, run, run_of

FILE = Path("pipeline/resources.yaml")
RESOURCES = """\
components:
  Read: {cpu: 1, memory: 4Gi}  # reads
  Train: {cpu: 1, memory: 4Gi}
profiles:
  roomy:
    Train: {memory: 8Gi}
  gpu:
    Train:
      gpu: 1
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FILE.parent.mkdir()
    FILE.write_text(RESOURCES)


def ran(**train):
    keep(Path("output"), run_of(100, {"Read": record(300), "Train": record(1000, **train)}))


def test_it_advises_then_writes_then_has_nothing_to_change():
    ran()
    shown = pipefit("tune").stdout
    assert "Train 4Gi 1000Mi 1216Mi 1 0.9 1" in " ".join(shown.split())
    assert "3096Mi would go unused" in shown
    assert FILE.read_text() == RESOURCES

    assert "components.Train.memory: 1216Mi" in pipefit("tune", "--write").stdout
    assert FILE.read_text() == RESOURCES.replace("4Gi", "480Mi", 1).replace("4Gi", "1216Mi")
    assert "Nothing to change" in pipefit("tune", "--write").stdout


def test_a_value_is_written_where_it_is_in_effect():
    ran()
    pipefit("tune", "--profile", "roomy", "--write")
    assert FILE.read_text() == RESOURCES.replace("4Gi", "480Mi", 1).replace("8Gi", "1216Mi")


def test_what_was_measured_on_a_gpu_stays_in_its_profile():
    ran(gpu=1, granted_gpu=1)
    pipefit("tune", "--profile", "gpu", "--write")
    assert load_resources(FILE).of("Train").memory_bytes == 4096 * MI
    assert load_resources(FILE, "gpu").of("Train").memory_bytes == 1216 * MI


def test_it_writes_the_first_file_and_adds_missing_entries():
    ran()
    FILE.unlink()
    assert "--write to create" in pipefit("tune").stdout
    pipefit("tune", "--write")
    assert (
        FILE.read_text()
        == "components:\n  Read:\n    cpu: 1\n    memory: 480Mi\n  Train:\n    cpu: 1\n    memory: 1216Mi\n"
    )
    keep(Path("output"), run_of(100, {"Push": record(60)}))
    pipefit("tune", "--write")
    assert load_resources(FILE).components["Push"].cpu_millis == 1000


def test_a_new_step_gets_an_entry_even_if_a_helpers_default_would_fit_it():
    steps = {"Push": record(300, wall_seconds=1), "Import": record(300, wall_seconds=1, executor=IMPORTER)}
    keep(Path("output"), run_of(100, steps))
    pipefit("tune", "--write")
    assert set(load_resources(FILE).components) == {"Read", "Train", "Push"}


@pytest.mark.parametrize(("peak", "guess"), [(300, 2048), (3000, 3488)])
def test_a_step_that_was_skipped_gets_a_guess_until_it_has_run(peak, guess):
    FILE.unlink()
    keep(Path("output"), run_of(100, {"Read": record(peak), "Train": record(0, status="skipped", gpu=1)}))
    assert "This is a guess" in pipefit("tune", "--write").stdout
    assert load_resources(FILE).of("Train") == StepResources(1000, guess * MI, 1)
    assert "Nothing to change" in pipefit("tune").stdout
    ran(gpu=1, granted_gpu=1)
    pipefit("tune", "--write")
    assert load_resources(FILE).of("Train").memory_bytes == 1216 * MI


def test_last_forgets_older_runs():
    keep(Path("output"), run(100, 3500), run(100, 1000))
    assert "Nothing to change" in pipefit("tune").stdout
    assert "1216Mi" in pipefit("tune", "--last", 1).stdout


def test_for_data_counts_only_what_the_pipeline_would_read_and_loads_no_tensorflow():
    ran()
    write_records("data", {"a.tfrecord": GOOD})
    size = Path("data/a.tfrecord").stat().st_size
    Path("data/notes.txt").write_text("x" * 50 * size)
    check = (
        "import sys; from pipefit.cli import main; from pipefit.sizing.tune import size_of_data\n"
        "for command in ('tune', 'report'): main([command], standalone_mode=False)\n"
        f"assert size_of_data('data') == {size}\n"
        "main(['tune', '--for-data', 'data'], standalone_mode=False)\n"
        "assert 'tfx' not in sys.modules\n"
        "import pipefit.sizing.kubeflow_runs; assert not sys.modules.get('tensorflow')"
    )
    done = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--output", "elsewhere"], "There are no runs in elsewhere"),
        (["--for-data", "nowhere"], "nowhere does not exist"),
        (["--profile", "rommy"], "Did you mean 'roomy'?"),
        (["--resources", "no/such.yaml", "--write"], "Cannot read the resources file"),
    ],
)
def test_mistakes(arguments, said):
    ran()
    result = pipefit("tune", *arguments)
    assert (result.exit_code, said in result.stderr) == (1, True), result.output


def test_a_real_step_runs_out_of_memory_is_tuned_and_then_fits(tmp_path):
    project, hungry = Project(tmp_path / "toy"), "held = b'x' * (170 << 20); time.sleep(0.1)"
    tune = ["tune", "--output", project.output, "--resources", project.folder / "resources.yaml", "--write"]
    assert project.run(aside=hungry, until="Aside")["Aside"] == "out_of_memory"
    assert "ran out of memory at 200Mi" in pipefit(*tune).stdout
    assert project.ran(aside=hungry, until="Aside") == {"Aside"}
    pipefit(*tune)
    peak = project.summary["steps"]["Aside"]["peak_memory_bytes"]
    assert 64 * MI <= load_resources(project.folder / "resources.yaml").of("Aside").memory_bytes - peak <= 256 * MI
    assert "Nothing to change" in pipefit(*tune).stdout


def test_runs_of_another_pipeline_are_named_and_can_be_selected():
    keep(Path("output"), run_of(100, {"Train": record(2000)}, pipeline="earlier"))
    ran()
    result = pipefit("tune")
    assert "From 1 run," in result.stdout
    assert "Excluded 1 run of the pipeline earlier" in result.stderr
    assert "Train 4Gi 2000Mi" in " ".join(pipefit("tune", "--pipeline", "earlier").stdout.split())
    assert "no runs of the pipeline absent" in pipefit("tune", "--pipeline", "absent").stderr
