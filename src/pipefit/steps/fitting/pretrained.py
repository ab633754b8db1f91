"""Loads a pretrained backbone through keras-hub. Whatever goes wrong is an error, never random weights."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from pipefit.errors import UserError
from pipefit.steps.messages import report_progress

HUB = "hf://"
WEIGHT_FILES = ("*.safetensors", "*.h5")
ANY_IMAGE = (None, None, 3)
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def load_pyramid(preset: str, strides: Sequence[int], frozen_stride: int) -> keras.Model:
    """From RGB values of 0 to 255 to the features at each stride.

    Batch normalisation keeps its pretrained statistics, which a few images at a time would spoil.
    """
    backbone, rescaling = _load(preset)
    levels = _levels_by_stride(backbone)
    if not levels.keys() >= set(strides):
        raise UserError(
            f"The backbone {preset} has no feature pyramid with strides {', '.join(map(str, strides))}. "
            "Set PIPEFIT_BACKBONE to one that has, such as a ResNet."
        )
    if frozen := [stride for stride in levels if stride <= frozen_stride]:
        keras.Model(backbone.input, levels[max(frozen)]).trainable = False
    for layer in backbone._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
        if isinstance(layer, keras.layers.Conv2D) and layer.groups > 1 and layer.kernel.shape[2] == 1:
            layer.convolution_op = partial(_as_depthwise, layer)
    pyramid = keras.Model(backbone.input, [levels[stride] for stride in strides])
    images = keras.Input((None, None, 3))
    return keras.Model(images, pyramid(rescaling(images)), name="backbone")


def _load(preset: str) -> tuple[Any, keras.Layer]:
    import keras_hub

    try:
        source = _downloaded(preset.removeprefix(HUB)) if preset.startswith(HUB) else preset
        backbone = keras_hub.models.Backbone.from_preset(source)
        if any((getattr(backbone, "image_shape", None) or ())[:2]):
            with suppress(TypeError, ValueError):  # A transformer has to keep the size that it was saved with.
                backbone = keras_hub.models.Backbone.from_preset(source, image_shape=ANY_IMAGE)
        scale, offset = 1 / 255 / IMAGENET_DEVIATION, -IMAGENET_MEAN / IMAGENET_DEVIATION
        with suppress(FileNotFoundError):  # A backbone that was saved alone does not say how to scale its input.
            converter = keras_hub.layers.ImageConverter.from_preset(source)
            scale, offset = (converter.scale or 1.0, converter.offset or 0.0) if converter else (scale, offset)
    except Exception as error:  # Each hub and each file format has its own.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".:")
        raise UserError(
            f"Cannot load the backbone {preset}: {cause}.\nCheck the name and the network, or set PIPEFIT_BACKBONE "
            "to a folder that holds the weights, or to `none` to train from random weights."
        ) from None
    return backbone, keras.layers.Rescaling(np.asarray(scale).tolist(), np.asarray(offset).tolist())


def _downloaded(repository: str) -> str:
    """Looks in the cache first, so that a pod with the weights in its image never waits for the network."""
    from huggingface_hub import snapshot_download

    wanted = ["*.json", *WEIGHT_FILES]
    with suppress(FileNotFoundError):
        folder = snapshot_download(repository, allow_patterns=wanted, local_files_only=True)
        if Path(folder, "config.json").exists() and any(any(Path(folder).glob(name)) for name in WEIGHT_FILES):
            return folder
    report_progress(f"downloading {repository}")
    return snapshot_download(repository, allow_patterns=wanted)


def _levels_by_stride(backbone: Any) -> dict[int, keras.KerasTensor]:
    """Measured, since the levels' names mean different strides in different backbones, and MobileNet names none."""
    if getattr(backbone.input, "shape", ())[1:] != ANY_IMAGE:
        return {}
    levels = list(getattr(backbone, "pyramid_outputs", {}).values()) or [layer.output for layer in backbone.layers]
    grids, side = [level for level in levels if getattr(level, "ndim", 0) == 4], 64
    shapes = keras.Model(backbone.input, [backbone.input, *grids]).compute_output_shape((1, side, side, 3))[1:]
    return {side // shape[1]: grid for shape, grid in zip(shapes, grids, strict=True) if side % shape[1] == 0}


def _as_depthwise(layer: Any, inputs: Any, kernel: Any) -> Any:
    """The same sums as a convolution with a group for each channel, which on a CPU is ten times slower."""
    kernel = keras.ops.reshape(kernel, (*layer.kernel_size, layer.groups, -1))
    return keras.ops.depthwise_conv(inputs, kernel, layer.strides, layer.padding, dilation_rate=layer.dilation_rate)
