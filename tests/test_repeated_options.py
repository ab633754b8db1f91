import click
import pytest
from click.testing import CliRunner

from pipefit.cli import main
from tests.release.helpers import run_command, unpack_release


def list_single_value_options(command, path=()):
    for option in command.params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            yield path, option
    if isinstance(command, click.Group):
        for name in command.list_commands(click.Context(command)):
            yield from list_single_value_options(command.get_command(click.Context(command), name), (*path, name))


def test_every_single_value_option_of_every_command_is_rejected_when_repeated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = list(list_single_value_options(main))
    assert {("tune",), ("export", "kserve")} <= {path for path, _ in options}
    for path, option in options:
        result = CliRunner().invoke(main, [*path, option.opts[0], "1", f"{option.opts[-1]}=2"])
        assert result.exit_code == 2
        assert f"{option.opts[-1]} was given 2 times" in result.stderr


def test_a_value_that_looks_like_an_option_is_not_a_repetition(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no runs in --output" in CliRunner().invoke(main, ["report", "--output", "--output"]).stderr


def test_a_class_cannot_be_renamed_to_two_names():
    result = CliRunner().invoke(main, ["convert", "a", "b", "--rename", "Cat=cat", "--rename", "Cat=dog"])
    assert result.exit_code == 2
    assert "Cat is renamed to both cat and dog" in result.stderr


@pytest.mark.services
def test_a_runtime_parameter_cannot_have_two_values(tmp_path):
    arguments = ["--engine=local", "--pipeline-name=p", "--runtime-parameter=data=a", "--runtime-parameter=data=b"]
    result = run_command(tmp_path, "tfx", "run", "create", *arguments)
    assert result.returncode == 2
    assert "sets data more than once" in result.stderr


@pytest.mark.parametrize(
    ("command", "option"),
    [
        (["python", "local_runner.py"], "--data"),
        (["python", "kubeflow_runner.py"], "--data"),
        pytest.param(["tfx", "pipeline", "compile"], "--pipeline_path", marks=pytest.mark.services),
    ],
)
def test_the_runners_of_an_existing_project_reject_a_repeated_option(tmp_path, command, option):
    result = run_command(unpack_release(tmp_path), *command, option, "month1", option, "month2")
    assert result.returncode == 2
    assert "was given 2 times" in result.stderr
