#!/bin/sh
# Writes release.tar.xz. Run it in an export of 8e2415c at /tmp/pipefit-release: its path is stored in the data.
set -eu
export ORT_DISABLE_TELEMETRY=1 PIPEFIT_BACKBONE=none PIPEFIT_IMAGE_SIZE=96

./run python - <<'PYTHON'
import io, pathlib, random
from PIL import Image, ImageDraw
from pipefit.detection.convention import Box, LabelledImage
from pipefit.records import RecordWriter

data_directory = pathlib.Path("data/discs")
data_directory.mkdir()
for split, image_count in {"train": 96, "eval": 24}.items():
    generator = random.Random(split)
    with (data_directory / f"{split}.tfrecord").open("wb") as file, RecordWriter(file) as writer:
        for index in range(image_count):
            image = Image.new("RGB", (96, 96), tuple(generator.randint(20, 70) for _ in "RGB"))
            class_id, side = index % 2 + 1, generator.randint(24, 40)
            left, top = generator.randint(1, 95 - side), generator.randint(1, 95 - side)
            color = ("red", "blue")[class_id - 1]
            ImageDraw.Draw(image).ellipse((left, top, left + side - 1, top + side - 1), color)
            image.save(encoded := io.BytesIO(), "JPEG", quality=80, optimize=True)
            box = Box(left / 96, top / 96, (left + side) / 96, (top + side) / 96)
            example = LabelledImage(
                encoded=encoded.getvalue(), filename=f"{split}_{index:03}.jpg", width=96, height=96,
                boxes=(box,), class_names=(f"{color}_disc",), class_ids=(class_id,),
            )
            writer.write(example.serialize())
            if split == "eval" and index < 2:
                pathlib.Path("images").mkdir(exist_ok=True)
                pathlib.Path(f"images/{color}_disc.jpg").write_bytes(encoded.getvalue())
PYTHON

./run python kubeflow_runner.py --image registry.example/pipefit:0.2.0

# A narrower backbone keeps the models small. The archive has the unmodified file.
cp -p components/backbone.py backbone.original
sed -i 's/(images), 24,/(images), 12,/; s/(48, 64, 96)/(20, 20, 20)/' components/backbone.py
{ cat pipeline/resources.yaml; printf '  tight:\n    Trainer: {memory: 200Mi}\n'; } > tight.yaml
./run python local_runner.py --train-steps 300 --resources tight.yaml --profile tight || true
./run python local_runner.py --train-steps 300
./run python local_runner.py --train-steps 300
./run python local_runner.py --train-steps 1 || true
./run python local_runner.py --train-steps 300 --data data/discs
mv backbone.original components/backbone.py

tar --create --xz --file release.tar.xz --owner=0 --group=0 --exclude=__pycache__ \
    output pipeline.yaml images data/sample data/discs pipeline components local_runner.py kubeflow_runner.py
