from pathlib import Path

from pipefit.versions.publisher import open_publisher


def write_model(directory, weights, fingerprint="random"):
    (directory / "variables").mkdir(parents=True)
    files = {"saved_model.pb": "graph", "variables/data": weights, "model.onnx": weights, "fingerprint.pb": fingerprint}
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


def publish_model(model, serving_directory, **details):
    with open_publisher(str(serving_directory)) as publisher:
        return publisher.add_version(Path(model), details)
