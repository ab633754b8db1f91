import io
import json
from pathlib import Path

from PIL import Image
from tfx.types import standard_artifacts

from pipefit.records import RecordWriter
from pipefit.steps.messages import set_fact


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def picture(size, box):
    """A white box, given in pixels, on black."""
    image = Image.new("RGB", size)
    image.paste("white", box)
    return image


def artifact(kind, folder, number=0):
    result = getattr(standard_artifacts, kind)()
    Path(folder).mkdir(parents=True, exist_ok=True)
    result.uri, result.id = str(folder), number
    return result


def examples_artifact(folder, splits, labels=None):
    examples = artifact("Examples", folder)
    examples.split_names = json.dumps(list(splits))
    set_fact(examples, "split_labels", labels or {})
    for split, records in splits.items():
        (folder / f"Split-{split}").mkdir()
        with (folder / f"Split-{split}" / "data.gz").open("wb") as file, RecordWriter(file, "gzip") as writer:
            for record in records:
                writer.write(record)
    return examples
