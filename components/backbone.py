"""The part of the detector that turns RGB values of 0 to 255 into features at strides 8, 16 and 32."""

import keras
from keras import layers

from pipefit.steps.fitting.pretrained import load_pyramid

STRIDES = (8, 16, 32)
FROZEN_STRIDE = 4  # Pretrained layers up to this stride stay as they are: they are general, and slow to train.


def convolve(features: keras.KerasTensor, width: int, *, size: int = 3, stride: int = 1) -> keras.KerasTensor:
    features = layers.Conv2D(width, size, stride, padding="same", use_bias=False)(features)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(features))


def small_backbone() -> keras.Model:
    """Starts from random weights, so it needs no download."""
    images = keras.Input((None, None, 3))
    features = convolve(layers.Rescaling(1 / 127.5, offset=-1)(images), 24, size=4, stride=4)
    levels = []
    for width in (48, 64, 96):
        features = convolve(convolve(features, width, stride=2), width)
        levels.append(features)
    return keras.Model(images, levels, name="backbone")


def pretrained_backbone(preset: str) -> keras.Model:
    """`preset` is a name that keras-hub knows, or a folder."""
    return load_pyramid(preset, STRIDES, frozen_stride=FROZEN_STRIDE)
