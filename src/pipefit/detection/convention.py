"""The TF Object Detection API's way of keeping one labelled image in one Example."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pipefit.records.example import Example, values

ENCODED = "image/encoded"
FORMAT = "image/format"
FILENAME = "image/filename"
SOURCE_ID = "image/source_id"
WIDTH = "image/width"
HEIGHT = "image/height"
XMIN = "image/object/bbox/xmin"
YMIN = "image/object/bbox/ymin"
XMAX = "image/object/bbox/xmax"
YMAX = "image/object/bbox/ymax"
CLASS_TEXT = "image/object/class/text"
CLASS_LABEL = "image/object/class/label"
DIFFICULT = "image/object/difficult"
IS_CROWD = "image/object/is_crowd"

BOX_KEYS = (XMIN, YMIN, XMAX, YMAX)
OBJECT_PREFIX = "image/object/"


class Box(NamedTuple):
    """Fractions of the image's width and height. After the import, the image is upright and has no EXIF rotation."""

    xmin: float
    ymin: float
    xmax: float
    ymax: float


@dataclass(frozen=True)
class LabelledImage:
    """The last four fields hold one entry per object. `difficult` may be left empty when no object is."""

    encoded: bytes = field(repr=False)
    filename: str
    width: int
    height: int
    boxes: tuple[Box, ...] = ()
    class_names: tuple[str, ...] = ()
    class_ids: tuple[int, ...] = ()
    difficult: tuple[bool, ...] = ()

    def __post_init__(self) -> None:
        if not self.difficult:
            object.__setattr__(self, "difficult", (False,) * len(self.boxes))

    def to_example(self) -> Any:
        example = Example()
        feature = example.features.feature
        feature[ENCODED].bytes_list.value.append(self.encoded)
        feature[FORMAT].bytes_list.value.append(detect_format(self.encoded))
        for key in (FILENAME, SOURCE_ID):
            feature[key].bytes_list.value.append(self.filename.encode(errors="replace"))
        feature[WIDTH].int64_list.value.append(self.width)
        feature[HEIGHT].int64_list.value.append(self.height)
        for index, key in enumerate(BOX_KEYS):
            feature[key].float_list.value.extend([box[index] for box in self.boxes])
        feature[CLASS_TEXT].bytes_list.value.extend([name.encode() for name in self.class_names])
        feature[CLASS_LABEL].int64_list.value.extend(self.class_ids)
        feature[DIFFICULT].int64_list.value.extend([int(flag) for flag in self.difficult])
        return example

    def serialize(self) -> bytes:
        return self.to_example().SerializeToString(deterministic=True)

    @classmethod
    def from_example(cls, example: Any) -> Self:
        """Reads a sound record, such as those that ImportExampleGen writes."""
        return cls(
            encoded=values(example, ENCODED)[0],
            filename=image_name(example),
            width=values(example, WIDTH)[0],
            height=values(example, HEIGHT)[0],
            boxes=tuple(Box(*edges) for edges in zip(*(values(example, key) for key in BOX_KEYS), strict=True)),
            class_names=tuple(name.decode() for name in values(example, CLASS_TEXT)),
            class_ids=tuple(values(example, CLASS_LABEL)),
            difficult=tuple(map(bool, values(example, DIFFICULT))),
        )

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        return cls.from_example(Example.FromString(payload))


def image_name(example: Any) -> str:
    """What a record calls its image, or "" if it does not say."""
    name = next(filter(None, values(example, FILENAME) + values(example, SOURCE_ID)), "")
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def detect_format(encoded: bytes) -> bytes:
    signatures = {b"\xff\xd8": b"jpeg", b"\x89P": b"png", b"GI": b"gif", b"BM": b"bmp", b"RI": b"webp"}
    return signatures.get(encoded[:2], b"")
