"""`fit` calls one concrete function from several threads."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from pipefit.steps.fitting import fit
from pipefit.steps.grant import CPU_VARIABLE, MEMORY_VARIABLE

INPUTS = np.arange(32, dtype=np.float32).reshape(16, 2) / 32


@pytest.fixture
def train_model(monkeypatch):
    def train(loss_fn, layers=(), thread_count=2, steps=1):
        monkeypatch.setenv(CPU_VARIABLE, str(1000 * thread_count))
        monkeypatch.setenv(MEMORY_VARIABLE, str(8 << 30))
        model = keras.Sequential([keras.Input([2]), *layers, keras.layers.Dense(1, kernel_initializer="ones")])
        examples = tf.data.Dataset.from_tensor_slices((INPUTS, INPUTS[:, :1])).repeat()
        settings = {"learning_rate": lambda step: 0.1, "steps": steps, "batch_size": 8, "bytes_per_example": 1}
        with ThreadPoolExecutor(1) as pool:  # A new thread has TensorFlow's default function call options.
            pool.submit(fit, model, loss_fn, keras.optimizers.SGD(), examples, **settings).result()
        return np.concatenate(model.get_weights(), axis=None).tolist()

    return train


def compute_squared_error(outputs, targets):
    return tf.reduce_mean(tf.square(outputs - targets))


def compute_large_loss(outputs, targets):
    """Sums four 64 MiB tensors, which exceeds the threshold of Grappler's memory optimizer."""
    error = tf.broadcast_to(outputs - targets, (4, 4 << 20))
    return tf.reduce_mean(tf.add_n([tf.square(error), tf.abs(error), tf.nn.relu(error), tf.tanh(error)]))


def test_a_large_graph_gets_no_temporary_variable_for_threads_to_collide_on(train_model):
    context.enable_run_metadata()
    try:
        train_model(compute_large_loss, thread_count=1)
        graphs = [function.post_optimization_graph for function in context.export_run_metadata().function_graphs]
    finally:
        context.disable_run_metadata()
    op_types = {node.op for graph in graphs for node in graph.node}
    assert "Tanh" in op_types
    assert "TemporaryVariable" not in op_types


def test_batch_normalization_and_dropout_run_concurrently_with_the_same_result(train_model, capsys):
    def train(thread_count):
        layers = [keras.layers.BatchNormalization(), keras.layers.Dropout(0.5, seed=0)]
        return train_model(compute_squared_error, layers, thread_count, steps=10)

    assert train(2) == train(1)
    assert "one thread" not in capsys.readouterr().out


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_loss_that_writes_a_variable_runs_in_order(train_model, is_nested, capsys):
    def train(thread_count):
        call_count = tf.Variable(0.0)

        def compute_loss(outputs, targets):
            return compute_squared_error(outputs, targets) / call_count.assign(call_count + 1)

        loss_fn = tf.function(compute_loss, autograph=False) if is_nested else compute_loss
        return train_model(loss_fn, thread_count=thread_count, steps=20), float(call_count)

    assert train(2) == train(1)
    assert "stateful operations (AssignVariableOp), so it runs on one thread" in capsys.readouterr().out
