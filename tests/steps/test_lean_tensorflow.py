import subprocess
import sys

from pipefit.steps.step import LEGACY_KERAS

PROGRAM = """
import sys
import pipefit.steps.lean_tensorflow
import keras, tensorflow as tf
print(sorted({"IPython", "sklearn"} & sys.modules.keys()))
classifier = tf.keras.wrappers.SKLearnClassifier(keras.Sequential())
import IPython, sklearn.base
from keras.wrappers import SKLearnClassifier
print(sklearn.base.is_classifier(classifier), type(classifier) is SKLearnClassifier is keras.wrappers.SKLearnClassifier)
"""


def test_optional_libraries_load_only_for_code_that_uses_them(monkeypatch):
    monkeypatch.delenv(LEGACY_KERAS, raising=False)  # Another test may have imported a TFX library that sets it.
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[]", "True True"], done.stderr
