import os
import subprocess
import sys
from pathlib import Path

from tests.kubeflow.command.helpers import output_of, tfx


def test_another_program_imports_nothing_of_ours():
    code = "import sys; print(*(name for name in sys.modules if name.startswith(('pipefit', 'tfx'))))"
    assert subprocess.check_output([sys.executable, "-c", code, "tfx"], text=True).split() == []


def test_a_command_that_only_talks_to_kubeflow_loads_nothing_heavy():
    log = tfx("pipeline", "list", PYTHONPROFILEIMPORTTIME="1").stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "pipefit.kubeflow.command.client" in imported
    assert not imported & {"tensorflow", "apache_beam", "kfp"}


def test_the_rest_of_the_command_is_left_to_tfx(tmp_path):
    (tmp_path / "stock.py").write_text("""
from tfx.orchestration.local.local_dag_runner import LocalDagRunner
from tfx.orchestration.pipeline import Pipeline
from tfx.tools.cli.commands.template import template_handler

print(template_handler.list_template())
LocalDagRunner().run(Pipeline("stock", "root"))
""")
    user = {"cwd": tmp_path, "LOCAL_HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    assert "penguin" in output_of(tfx("pipeline", "create", "--engine=local", "--pipeline-path=stock.py", **user))
    assert output_of(tfx("pipeline", "list", "--engine=local", **user)).splitlines()[-1] == "stock"
