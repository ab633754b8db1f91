"""What all commands have in common."""

import re

import click
import pytest
from click.testing import CliRunner

from pipefit.cli import main
from pipeline.configs import PROJECT

COMMANDS = main.list_commands(click.Context(main))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_help_and_a_row_in_the_manual_and_exits_with_2_on_an_unknown_option(name):
    assert CliRunner().invoke(main, [name, "-h"]).exit_code == 0
    assert CliRunner().invoke(main, [name, "--no-such"]).exit_code == 2
    assert re.search(rf"^\| `pipefit {name}\b", (PROJECT / "docs/commands.md").read_text(), re.MULTILINE)


def test_ctrl_c_exits_with_130(monkeypatch, tmp_path):
    def interrupt(folder):
        raise KeyboardInterrupt

    monkeypatch.setattr("pipefit.project.create.create_project", interrupt)
    result = CliRunner().invoke(main, ["init", str(tmp_path)])
    assert (result.exit_code, result.stderr) == (130, "Interrupted.\n")
