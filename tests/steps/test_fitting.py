import keras
import numpy as np
import pytest
import tensorflow as tf

from pipefit.errors import UserError
from pipefit.steps.file_tracking import collect_file_states, track_files
from pipefit.steps.fitting import checkpoints, fit
from pipefit.steps.grant import MEMORY_VARIABLE
from pipefit.steps.step import TRAINER, Step

INPUTS = np.arange(24, dtype=np.float32).reshape(12, 2)


def one_step(batch_size, targets=1.0, bytes_per_example=1):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    fit(
        model,
        lambda outputs, wanted: -tf.reduce_mean(outputs * wanted),
        keras.optimizers.SGD(),
        tf.data.Dataset.from_tensor_slices((INPUTS, tf.fill((12, 1), targets))).repeat(),
        learning_rate=lambda step: 0.5,
        steps=1,
        batch_size=batch_size,
        bytes_per_example=bytes_per_example,
    )
    return model.get_weights()[0][:, 0]


@pytest.mark.parametrize("batch_size", [1, 7, 10, 12])
def test_the_parts_add_up_to_the_whole_batch(batch_size):
    assert one_step(batch_size) == pytest.approx(0.5 * INPUTS[:batch_size].mean(axis=0))


def test_a_loss_that_is_not_a_number_stops_training():
    with pytest.raises(UserError, match="The loss became nan at step 1"):
        one_step(4, targets=float("nan"))


def test_a_small_grant_takes_a_batch_in_smaller_parts_to_the_same_weights(monkeypatch, capsys):
    monkeypatch.setenv(MEMORY_VARIABLE, str(4 << 30))
    assert one_step(8, bytes_per_example=1 << 30) == pytest.approx(0.5 * INPUTS[:8].mean(axis=0))
    assert "allows 2 of a batch's 8 examples" in capsys.readouterr().out


class Killed(Exception):
    pass


def train(scores, folder=None, killed_at=None):
    """Returns the final weights, the weights that each validation saw, and the steps that were taken."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([2]), keras.layers.BatchNormalization(), keras.layers.Dense(1)])
    seen, taken = {}, []

    def learning_rate(step):
        if step == killed_at:
            raise Killed
        taken.append(step)
        return 0.1 / step

    def validate():
        seen[taken[-1]] = np.concatenate(model.get_weights(), axis=None).tolist()
        return scores[taken[-1]]

    fit(
        model,
        lambda outputs, wanted: tf.reduce_mean(tf.square(outputs - wanted)),
        keras.optimizers.Adam(),
        tf.data.Dataset.from_tensor_slices((INPUTS[:11], INPUTS[:11, :1] ** 2)).repeat(),
        learning_rate=learning_rate,
        steps=70,
        batch_size=4,
        validate=validate,
        checkpoint_dir=folder and str(folder),
    )
    return np.concatenate(model.get_weights(), axis=None).tolist(), seen, taken


@pytest.mark.parametrize(("scores", "best"), [({42: 0.9, 70: 0.5}, 42), ({42: 0.5, 70: 0.5}, 70)])
def test_the_best_weights_are_kept_and_a_resumed_run_ends_with_the_same(scores, best, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "LEAST_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "MOST_SHARE_OF_TIME", 1e9)
    weights, seen, _ = train(scores)
    assert weights == seen[best] and seen[42] != seen[70]
    with pytest.raises(Killed):
        train(scores, tmp_path, killed_at=50)
    resumed, seen_again, taken = train(scores, tmp_path)
    assert (resumed, seen_again, taken) == (weights, {70: seen[70]}, list(range(50, 71)))


def test_a_damaged_checkpoint_or_a_folder_that_refuses_one_does_not_stop_training(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(checkpoints, "LEAST_SECONDS_BETWEEN", 0)
    variable = keras.Variable([1.0])
    checkpoints.Checkpoint(str(tmp_path), [variable]).save_if_due(checkpoints.Progress(5))
    (file,) = tmp_path.iterdir()
    assert checkpoints.Checkpoint(str(tmp_path), [variable]).restore().step == 5
    file.write_bytes(file.read_bytes()[:-30])
    assert checkpoints.Checkpoint(str(tmp_path), [variable]).restore().step == 0
    checkpoints.Checkpoint(str(file), [variable]).save_if_due(checkpoints.Progress(5))
    printed = capsys.readouterr().out
    assert "Cannot read the checkpoint" in printed and "Cannot write the checkpoint" in printed


def test_changed_code_or_another_model_does_not_take_up_a_checkpoint_and_says_so(tmp_path, monkeypatch, capsys):
    code = tmp_path / "model.py"
    monkeypatch.setattr(checkpoints, "loaded_code", lambda: [str(code)])
    code.write_text("WIDTH = 1")
    checkpoints.Checkpoint(str(tmp_path), []).save_if_due(checkpoints.Progress(5), now=True)
    assert checkpoints.Checkpoint(str(tmp_path), []).restore().step == 5
    assert checkpoints.Checkpoint(str(tmp_path), [keras.Variable([1.0])]).restore().step == 0
    code.write_text("WIDTH = 2")
    assert checkpoints.Checkpoint(str(tmp_path), []).restore().step == 0
    assert capsys.readouterr().out.count("changed since the checkpoint, so training starts again") == 2


@pytest.mark.parametrize(("new_text", "expected_step"), [("old", 7), ("new", 0)])
def test_a_checkpoint_is_resumed_only_while_the_files_that_were_read_are_unchanged(tmp_path, new_text, expected_step):
    step, weights_file = Step(id="Trainer", component="Trainer", executor=TRAINER), tmp_path / "class_weights.txt"
    directory = str(tmp_path / "checkpoints")
    weights_file.write_text("old")
    with track_files(step, [directory]):
        checkpoint = checkpoints.Checkpoint(directory, [])
        weights_file.read_text()  # As a generator does, after training has begun.
        checkpoint.save_if_due(checkpoints.Progress(step=7), now=True)
    weights_file.write_text(new_text)
    with track_files(step, [directory]):
        assert checkpoints.Checkpoint(directory, []).restore().step == expected_step
        assert str(weights_file) in {path for _, path, _ in collect_file_states()}
