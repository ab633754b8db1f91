"""A Keras training loop that stays inside its grant, keeps the best weights, and can be resumed."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import keras
import tensorflow as tf

from pipefit.errors import UserError
from pipefit.steps.fitting.batching import plan_batch
from pipefit.steps.fitting.checkpoints import LEAST_SECONDS_BETWEEN, Checkpoint, Progress
from pipefit.steps.fitting.learner import LossFn, training_steps
from pipefit.steps.grant import current_grant
from pipefit.steps.messages import notify, report_progress

SECONDS_BETWEEN_REPORTS = 2
VALIDATED_AT = (0.4, 0.6, 0.8, 0.9, 1.0)  # Shares of the steps. Earlier, the learning rate is still high.
LEAST_STEPS_BETWEEN_VALIDATIONS = 25


def accelerators() -> list[str]:
    """The runner shows a step only the GPUs that it was granted."""
    return [device.name for device in tf.config.list_logical_devices("GPU")]


def prepare_to_fit(seed: int) -> tf.distribute.Strategy:
    """Call it before any TensorFlow operation, and make the model and the optimiser in the strategy's scope."""
    with suppress(RuntimeError):  # After the first operation, the thread pools are fixed.
        tf.config.threading.set_intra_op_parallelism_threads(1)
    # A generator dataset tells glibc to hand freed memory straight back, and fetching it again for every step's
    # tensors takes a third of the time. TensorFlow's own allocator keeps it.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    keras.utils.set_random_seed(seed)
    devices = accelerators()
    if current_grant().gpu and not devices:
        notify(
            "TensorFlow cannot use the GPU that this step was granted, so it trains on the CPU. CUDA's libraries are "
            "the usual cause: see 'A GPU' in docs/install.md, or build the image with GPU=1."
        )
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()


def fit(
    model: keras.Model,
    loss_fn: LossFn,
    optimizer: keras.Optimizer,
    examples: tf.data.Dataset | Callable[[int], tf.data.Dataset],
    *,
    learning_rate: Callable[[int], float],
    steps: int,
    batch_size: int,
    bytes_per_example: int | None = None,
    validate: Callable[[], float] | None = None,
    checkpoint_dir: str | None = None,
    strategy: tf.distribute.Strategy | None = None,
) -> None:
    """Leaves `model` with the weights that `validate` scored highest, or else with the last.

    `examples` is an endless stream of (input, target) or, to resume quickly, a function that gives the stream without
    its first so many. `loss_fn` takes the model's outputs and the targets. Without `bytes_per_example`, the memory
    that one example takes is worked out from the model.
    """
    strategy, started = strategy or tf.distribute.get_strategy(), time.monotonic()
    with strategy.scope():
        optimizer.build(model.trainable_variables)
    checkpoint = Checkpoint(checkpoint_dir, [*model.variables, *optimizer.variables]) if checkpoint_dir else None
    progress = checkpoint.restore() if checkpoint else Progress()
    if progress.step:
        notify(f"Training goes on from the checkpoint at step {progress.step} of {steps}.")
    seen = progress.step * batch_size
    stream = examples(seen) if callable(examples) else examples.skip(seen)
    plan = plan_batch(
        current_grant(),
        batch_size,
        bytes_per_example or _bytes_per_example(model, stream.element_spec[0]),
        weight_bytes=4 * sum(math.prod(variable.shape) for variable in model.trainable_variables),
        gpus=strategy.num_replicas_in_sync if accelerators() else 0,
    )
    notify(f"The grant allows {plan.part_size * plan.workers} of a batch's {batch_size} examples at a time.")
    losses = training_steps(model, loss_fn, optimizer, strategy, stream, plan)
    validated, next_report = _validation_steps(steps), 0.0
    for step in range(progress.step + 1, steps + 1):
        optimizer.learning_rate = learning_rate(step)
        loss, progress.step = next(losses), step
        if not math.isfinite(loss):
            raise UserError(f"The loss became {loss} at step {step}, so training stopped. Lower the learning rate.")
        if step == steps or time.monotonic() >= next_report:
            best = f", best validation score {progress.best_score:.3f}" if progress.best_step else ""
            report_progress(f"step {step} of {steps}, loss {loss:.3f}{best}")
            next_report = time.monotonic() + SECONDS_BETWEEN_REPORTS
        if validate and step in validated and (score := validate()) >= progress.best_score:
            progress = Progress(step, step, score, model.get_weights())
        if checkpoint:  # At the end too, since the export can still fail.
            checkpoint.save_if_due(progress, now=step == steps and time.monotonic() - started > LEAST_SECONDS_BETWEEN)
    if progress.best_step:
        model.set_weights(progress.best_weights)
        notify(f"Kept the weights of step {progress.best_step}, whose validation score is {progress.best_score:.3f}.")


def _validation_steps(steps: int) -> list[int]:
    """Empty where there would be nothing to choose between."""
    chosen: list[int] = []
    for step in (round(share * steps) for share in reversed(VALIDATED_AT)):
        if step and (not chosen or chosen[-1] - step >= LEAST_STEPS_BETWEEN_VALIDATIONS):
            chosen.append(step)
    return chosen if len(chosen) > 1 else []


def _bytes_per_example(model: keras.Model, inputs: tf.TensorSpec) -> int:
    """What the way back needs of the way forward. The factors are measured, and err on the high side."""
    spec = tf.TensorSpec([1, *inputs.shape], inputs.dtype)
    graph = tf.function(partial(model, training=True), autograph=False).get_concrete_function(spec).graph
    layers = [each.outputs[0] for each in graph.get_operations() if "Conv" in each.type or "MatMul" in each.type]
    numbers = [sum(tensor.shape.num_elements() or 0 for tensor in some) for some in (layers, [spec, *graph.outputs])]
    return int(4 * (2.2 * numbers[0] + 10 * numbers[1]))
