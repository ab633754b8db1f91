"""What Trainer runs."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import keras
import tensorflow as tf
import tensorflow_transform as tft

from components.augmentation import AUGMENTATION, augment
from components.backbone import pretrained_backbone, small_backbone
from components.export import export
from components.model import build_detector, cell_targets, detect, detection_loss
from components.preprocessing import CLASS_ID, VOCABULARY, flat_values, input_image
from pipefit.detection.augmentation import Augmentation, choose_augmentation
from pipefit.detection.convention import BOX_KEYS, ENCODED, IS_CROWD
from pipefit.detection.images import ImageSize
from pipefit.detection.input_size import SURVEYED_IMAGES, choose_input_size
from pipefit.detection.metrics import CocoMetrics, Detections, Objects, labelled_objects
from pipefit.records import Example
from pipefit.records.example import values
from pipefit.records.streams import sample, shuffled_forever
from pipefit.serving.onnx_export import check_pixels
from pipefit.steps.fitting import fit, prepare_to_fit
from pipefit.steps.grant import current_grant
from pipefit.steps.messages import notify
from pipefit.steps.trainer import files_of

LARGEST_DECODED_IMAGE_BYTES = 400 << 20  # Only a JPEG can be decoded at a smaller scale.
TRAINING_BYTES = 2 << 30  # A second image is decoded at once only with memory to spare beyond this.
PRETRAINED_RATE = 0.2  # The share of the learning rate that pretrained weights get.
VALIDATION_IMAGES = 100
COMPARED_IMAGES = 8


def run_fn(fn_args: Any) -> None:
    config, steps, files = fn_args.custom_config, fn_args.train_steps, files_of(fn_args.train_files)
    seed, preset = config["seed"], fn_args.base_model or config["backbone"]
    strategy = prepare_to_fit(seed)
    transform = tft.TFTransformOutput(fn_args.transform_graph_path)
    class_names = [name.decode(errors="replace") for name in transform.vocabulary_by_name(VOCABULARY)]
    size = choose_input_size(some_images(files, SURVEYED_IMAGES), config["image_size"])
    notify(f"Training at {size.width}x{size.height} pixels, from {preset or 'random weights'}.")
    check_pixels(lambda encoded: input_image(tf.constant(encoded), size), size, compared_images(files))
    decode = tf.function(lambda encoded: input_image(encoded, size), autograph=False)
    decoded = ((decode(tf.constant(encoded)), objects) for encoded, objects in some_images(files, SURVEYED_IMAGES))
    augmentation = choose_augmentation(AUGMENTATION, decoded, class_names)
    notify(augmentation.describe())
    with strategy.scope():
        backbone = pretrained_backbone(preset) if preset else small_backbone()
        detector = build_detector(backbone, len(class_names))
        optimizer = FineTuningAdamW(backbone.trainable_variables if preset else [])
    eval_files = files_of(fn_args.eval_files)
    fit(
        detector,
        lambda outputs, targets: detection_loss(outputs[0], outputs[1], targets),
        optimizer,
        lambda start: training_examples(files, transform, size, augmentation.limits, seed, start),
        learning_rate=lambda step: config["learning_rate"] * warm_up_then_decay(step, steps),
        steps=steps,
        batch_size=config["batch_size"],
        validate=validation(detector, size, class_names, eval_files) if eval_files else None,
        checkpoint_dir=getattr(fn_args, "checkpoint_dir", None),  # Stock Trainer has none.
        strategy=strategy,
    )
    export(detector, size, class_names, fn_args.serving_model_dir, compared_images(files))


class FineTuningAdamW(keras.optimizers.AdamW):
    def __init__(self, pretrained: list[keras.Variable]) -> None:
        super().__init__(weight_decay=0.02, global_clipnorm=10.0)
        self._pretrained = {self._var_key(variable) for variable in pretrained}

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        share = PRETRAINED_RATE if self._var_key(variable) in self._pretrained else 1
        super().update_step(gradient, variable, share * learning_rate)


def warm_up_then_decay(step: int, steps: int) -> float:
    """The share of the peak learning rate, for steps from 1."""
    return min(1, 20 * step / steps) * (1 + math.cos(math.pi * (step - 1) / steps)) / 2


def some_images(files: list[str], count: int) -> Iterator[tuple[bytes, Objects]]:
    for example in map(Example.FromString, sample(files, count)):
        yield values(example, ENCODED)[0], labelled_objects(example)


def compared_images(files: list[str]) -> list[bytes]:
    return [encoded for encoded, _ in some_images(files, COMPARED_IMAGES)]


def training_examples(
    files: list[str], transform: tft.TFTransformOutput, size: ImageSize, limits: Augmentation, seed: int, start: int
) -> tf.data.Dataset:
    """An endless stream of augmented images, each with its targets, without the first `start`."""
    feature_spec, apply_transform = transform.raw_feature_spec(), transform.transform_features_layer()

    def prepare(number: tf.Tensor, record: tf.Tensor) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        features = apply_transform(tf.io.parse_example(record[None], feature_spec))
        boxes = tf.stack([flat_values(features[key]) for key in BOX_KEYS], axis=1)
        class_ids = flat_values(features[CLASS_ID])
        if IS_CROWD in features:  # A crowd's box shows no one object. A record without crowds may omit the flags.
            flags = tf.concat([flat_values(features[IS_CROWD]), tf.zeros_like(class_ids)], axis=0)
            single = flags[: tf.size(class_ids)] == 0
            boxes, class_ids = boxes[single], class_ids[single]
        image = input_image(flat_values(features[ENCODED])[0], size)
        image, boxes, class_ids = augment(image, boxes, class_ids, tf.stack([seed, number]), limits)
        return image, cell_targets(boxes, class_ids, size)

    grant = current_grant()
    decoders = grant.how_many(LARGEST_DECODED_IMAGE_BYTES, reserved_bytes=TRAINING_BYTES, at_most=grant.threads)
    records = tf.data.Dataset.from_generator(
        lambda: islice(shuffled_forever(files, seed), start, None), output_signature=tf.TensorSpec([], tf.string)
    )
    return records.enumerate(start).map(tf.autograph.experimental.do_not_convert(prepare), num_parallel_calls=decoders)


def validation(detector: keras.Model, size: ImageSize, class_names: list[str], files: list[str]) -> Callable[[], float]:
    """Scores the detector as it stands, on the same images each time."""
    find = tf.function(lambda encoded: detect(detector, input_image(encoded, size)[None]), autograph=False)

    def validate() -> float:
        metrics = CocoMetrics()
        for encoded, objects in some_images(files, VALIDATION_IMAGES):
            boxes, scores, class_ids = (each.numpy() for each in find(tf.constant(encoded)))
            metrics.add_image(objects, Detections(boxes, [class_names[i] for i in class_ids], scores))
        return metrics.result()["map"] or 0.0

    return validate
