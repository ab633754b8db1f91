"""One training step after another.

An operation that is spread over threads adds up its numbers in an order that depends on how many there are. So on a
CPU each operation gets one thread, and a batch is cut into small parts, whose gradients are added in order. The
grant decides how many parts are worked on at once, and makes them smaller only if it cannot hold one.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from itertools import islice
from typing import Any

import keras
import tensorflow as tf

from pipefit.steps.fitting.batching import BatchPlan
from pipefit.steps.fitting.concurrency import disable_memory_optimizer, find_stateful_ops
from pipefit.steps.grant import current_grant
from pipefit.steps.messages import notify

LossFn = Callable[[Any, Any], tf.Tensor]
Result = tuple[tf.Tensor, list[tf.Tensor], dict[int, tf.Tensor]]


class _Learner:
    """The functions of a training step. A part's result is its loss, its gradients and its moving averages."""

    def __init__(
        self, model: keras.Model, loss_fn: LossFn, optimizer: keras.Optimizer, strategy: Any, spec: Any
    ) -> None:
        self._model, self._loss_fn, self._optimizer, self._strategy = model, loss_fn, optimizer, strategy
        self.learn = tf.function(self._learn_on_all_devices, autograph=False).get_concrete_function(*spec)
        self.add = tf.function(partial(tf.nest.map_structure, tf.add), autograph=False)
        self.apply = tf.function(self._apply, autograph=False)

    def _learn_on_all_devices(self, inputs: Any, targets: Any) -> Result:
        results = self._strategy.run(tf.autograph.experimental.do_not_convert(self._learn), (inputs, targets))
        return tf.nest.map_structure(partial(self._strategy.reduce, "MEAN", axis=None), results)

    def _learn(self, inputs: Any, targets: Any) -> Result:
        # The scope collects the new moving averages, so that parts do not race to write them.
        with keras.StatelessScope() as scope, tf.GradientTape() as tape:
            loss = self._loss_fn(self._model(inputs, training=True), targets)
        values = enumerate(map(scope.get_current_value, self._model.non_trainable_variables))
        averages = {index: value for index, value in values if value is not None}
        return loss, tape.gradient(loss, self._model.trainable_variables), averages

    def _apply(self, total: Result, part_count: int) -> tf.Tensor:
        loss, gradients, averages = tf.nest.map_structure(lambda tensor: tensor / part_count, total)
        copies = self._strategy.num_replicas_in_sync  # The optimiser adds up what each device gives it.

        def update() -> None:
            shares = [gradient / copies for gradient in gradients] if copies > 1 else gradients
            self._optimizer.apply(shares, self._model.trainable_variables)

        self._strategy.run(tf.autograph.experimental.do_not_convert(update))
        for index, value in averages.items():
            self._model.non_trainable_variables[index].assign(value)
        return loss


def training_steps(
    model: keras.Model,
    loss_fn: LossFn,
    optimizer: keras.Optimizer,
    strategy: tf.distribute.Strategy,
    examples: tf.data.Dataset,
    plan: BatchPlan,
) -> Iterator[float]:
    """Takes one step for each loss that is asked of it."""
    part_size, part_count, workers = plan
    options = tf.data.Options()
    options.autotune.enabled = False  # It would size its buffers from the machine.
    options.threading.private_threadpool_size = current_grant().threads
    parts = examples.batch(part_size, drop_remainder=True).prefetch(workers).with_options(options)
    parts = strategy.experimental_distribute_dataset(parts)
    disable_memory_optimizer()  # Before tracing: a nested tf.function keeps the options of the tracing thread.
    learner, stream = _Learner(model, loss_fn, optimizer, strategy, parts.element_spec), iter(parts)
    if workers > 1 and (stateful_ops := find_stateful_ops(learner.learn.graph)):
        notify(f"The model or the loss has stateful operations ({', '.join(stateful_ops)}), so it runs on one thread.")
        workers = 1
    with ThreadPoolExecutor(workers, initializer=disable_memory_optimizer) as pool:

        def results() -> Iterator[Result]:
            for done in range(0, part_count, workers):
                yield from pool.map(lambda part: learner.learn(*part), islice(stream, min(workers, part_count - done)))

        while True:
            yield float(learner.apply(reduce(learner.add, results()), part_count))
