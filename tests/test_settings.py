import pytest

from pipefit.errors import UserError
from pipeline.configs import Settings


def test_an_override_beats_a_variable_which_beats_the_default(monkeypatch):
    for name, value in {"TRAIN_STEPS": "7", "SEED": "3", "CACHE": "false", "PROFILE": ""}.items():
        monkeypatch.setenv(f"PIPEFIT_{name}", value)
    settings = Settings.load(seed=4, train_steps=None)
    assert (settings.train_steps, settings.seed, settings.cache, settings.profile) == (7, 4, False, None)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TRAIN_STEPS", "many"),
        ("TRAIN_STEPS", "0"),
        ("MIN_MAP50", "80"),
        ("BEAM_ARGS", '--a="b'),
        ("SEED", "20270102123000"),
    ],
)
def test_a_bad_value_names_its_variable(monkeypatch, name, value):
    monkeypatch.setenv(f"PIPEFIT_{name}", value)
    with pytest.raises(UserError, match=f"PIPEFIT_{name} is '{value}'"):
        Settings.load()


@pytest.mark.parametrize("name", ["PIPEFIT_TRAIN_STEP", "PIPEFIT_TRAINSTEPS", "pipefit_train_steps"])
def test_a_misspelt_variable_is_refused(monkeypatch, name):
    monkeypatch.setenv(name, "5")
    with pytest.raises(UserError, match="Did you mean PIPEFIT_TRAIN_STEPS"):
        Settings.load()
