import signal
import subprocess
import sys

import pytest

from pipefit.errors import UserError
from pipefit.notebook import Project, RunFailed
from pipefit.notebook import project as project_module
from pipefit.notebook.view import LiveOutput
from tests.local.helpers import wait_until
from tests.notebook.helpers import toy_project
from tests.report.test_page import Page


@pytest.fixture
def toy(tmp_path):
    return toy_project(tmp_path / "my project")


def statuses(result):
    return [step.status for step in result.summary.steps.values()]


def test_limits_the_cache_and_edits_hold_from_one_cell_to_the_next(toy, monkeypatch):
    monkeypatch.chdir(toy.folder / "data")
    monkeypatch.setenv("TOY_ACTION", "held = b'x' * (250 << 20); time.sleep(0.2)")
    project = Project(data="data")
    with pytest.raises(RunFailed, match="Train ran out of memory") as failure:
        project.run()
    assert statuses(failure.value.result) == ["succeeded", "out_of_memory"]
    assert "Train ran out of memory" in Page(project.last_run()._repr_html_()).text

    assert "Train 100m 1Gi" in Page(project.set_resources("Train", memory="1Gi").html).text
    assert statuses(project.run()) == ["cached", "succeeded"]
    toy.write("recipe.py", "BONUS = 100\n")
    result = project.run()
    assert (result.summary.artifact("model", result.output) / "Format-Serving/saved_model.pb").read_text() == "105"
    with pytest.raises(UserError, match=r'run\(until="StatisticsGen"\)'):
        result.statistics()


def test_a_cell_shows_what_a_step_says_while_it_runs_and_then_the_warnings(toy, monkeypatch):
    shown = []

    def show(_, view):
        shown.append(Page(view.html).text)
        if "Train running" in shown[-1] and "<b>half way" in shown[-1]:
            (toy.folder / "seen").touch()

    monkeypatch.setattr(project_module, "in_notebook", lambda: True)
    monkeypatch.setattr(LiveOutput, "show", show)
    wait = "for _ in range(600):\n if os.path.exists('seen'): break\n time.sleep(0.05)"
    warn = "set_fact(model, 'warnings', ['<i>Few boxes'])"
    monkeypatch.setenv("TOY_ACTION", f"print('pipefit progress: <b>half way')\n{wait}\n{warn}")
    Project(toy.folder, data="data").run()
    assert (toy.folder / "seen").exists() and "<i>Few boxes" in shown[-1]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_an_interrupted_or_killed_kernel(toy, monkeypatch, ending):
    monkeypatch.setenv("TOY_PROJECT", str(toy.folder))
    monkeypatch.setenv("TOY_ACTION", "subprocess.Popen(['sleep', '600']); open('started', 'w'); time.sleep(600)")
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    program += "from pipefit.notebook import Project; Project(data='data').run()"
    with subprocess.Popen([sys.executable, "-c", program], cwd=toy.folder, stderr=subprocess.PIPE, text=True) as kernel:
        wait_until((toy.folder / "started").exists)
        kernel.send_signal(ending)
        assert ("run the cell again" in kernel.communicate()[1]) == (ending == signal.SIGINT)
    wait_until(lambda: not toy.processes())
    (summary,) = toy.folder.glob("output/runs/*/summary.json")
    assert "Interrupted" in summary.read_text()


def test_mistakes_are_named(toy):
    with pytest.raises(UserError, match=r"There is no local_runner\.py in"):
        Project(toy.folder / "data")
    with pytest.raises(UserError, match="There is no setting epochs") as refusal:
        Project(toy.folder, epochs=3)
    assert refusal.value._render_traceback_() == [str(refusal.value)]
    toy.write("pipeline/pipeline.py", "def create_pipeline(:")
    with pytest.raises(RunFailed, match=r"(?s)pipeline\.py.*SyntaxError"):
        Project(toy.folder).run()
