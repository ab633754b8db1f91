"""Importing this loads TensorFlow without what Keras wants only for notebooks and for scikit-learn."""

from pipefit.steps.light_imports import hidden, postponed

with hidden("IPython"), postponed("keras.wrappers"):
    import tensorflow  # noqa: F401
