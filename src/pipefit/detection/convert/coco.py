"""COCO: a JSON file of images, categories and annotations for each split."""

import io
import json
import marshal
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from pipefit.detection.convert import kinds
from pipefit.detection.convert.annotation import Annotation, Edges, Reader, Shape, around, flag, number, stated_size
from pipefit.detection.convert.json_stream import list_items
from pipefit.detection.convert.splitting import named_splits
from pipefit.detection.convert.tree import Unreadable, only, stem
from pipefit.records.findings import Place
from pipefit.records.splits import Split

# Other tools' exports are lists, so no bracket may come before the first brace.
_SECTION = re.compile(r'[^{\[]*\{.*?"(images|annotations|categories)"\s*:\s*\[\s*[{\]]', re.DOTALL)
_ID = re.compile(r'"(image_)?id"\s*:\s*"?[\w-]')
_USUAL_NAME = re.compile(r"instances_|_annotations\.coco", re.IGNORECASE)
# These come with COCO's own download and with CVAT's, and describe the same images again.
_OTHER_TASK = re.compile(r"(captions|image_info|labels|panoptic|person_keypoints|stuff)_")


class CocoReader(Reader):
    title = "COCO"

    def is_present(self) -> bool:
        return any(map(self._is_coco, self._candidates()))

    def annotations(self) -> Iterator[Annotation]:
        for path, split in named_splits(filter(self._is_coco, self._candidates())).items():
            # Annotations come in any order, so they are sorted by image in a temporary database on disk.
            with self.reading(path), closing(sqlite3.connect("")) as index:
                yield from self._by_image(path, split, index, self._load(path, index))

    def _candidates(self) -> list[str]:
        paths = [path for path in self.tree.files(".json") if self.chosen in (None, path)]
        if any(_USUAL_NAME.match(stem(path)) for path in paths):
            return [path for path in paths if not _OTHER_TASK.match(stem(path))]
        return paths

    def _is_coco(self, path: str) -> bool:
        if path == self.chosen or _USUAL_NAME.match(stem(path)):
            return True
        start = self.tree.head(path)
        return bool(_SECTION.match(start) and _ID.search(start))

    def _load(self, path: str, index: sqlite3.Connection) -> dict[str, str]:
        """Fills the index and returns the name of each category id."""
        index.executescript("CREATE TABLE images (id TEXT PRIMARY KEY, facts); CREATE TABLE boxes (image TEXT, facts)")
        categories: dict[str, str] = {}
        for section, item in self._items(path):
            try:
                if section == "annotations":
                    facts = (_id(item["category_id"]), _edges(item), flag(item.get("iscrowd")))
                    index.execute("INSERT INTO boxes VALUES (?, ?)", (_id(item["image_id"]), marshal.dumps(facts)))
                elif section == "images":
                    name = str(item.get("file_name") or item.get("coco_url") or item["file_name"])
                    image = (name, stated_size(item.get("width"), item.get("height")))
                    index.execute("INSERT INTO images VALUES (?, ?)", (_id(item["id"]), marshal.dumps(image)))
                elif section == "categories":
                    name = "" if item["name"] is None else str(item["name"])
                    if categories.setdefault(_id(item["id"]), name) != name:
                        raise Unreadable("its id is used twice")
            except (Unreadable, KeyError, TypeError, AttributeError, UnicodeError, sqlite3.IntegrityError) as error:
                label = f"id {item.get('id')!r:.40}" if isinstance(item, dict) else f"{item!r:.40}"
                self.findings.add(kinds.UNREADABLE, Place(path), f"{section}, {label}: {_cause(error)}")
        index.execute("CREATE INDEX by_image ON boxes (image)")
        self.classes += [categories[key] for key in sorted(categories, key=lambda key: (len(key), key))]
        return categories

    def _items(self, path: str) -> Iterator[tuple[str, Any]]:
        with self.tree.open(path) as file:
            encoding = json.detect_encoding(file.read(4))
            file.seek(0)
            try:
                yield from list_items(io.TextIOWrapper(file, encoding))
            except UnicodeError:
                raise Unreadable("the file is not UTF-8 text; save it as UTF-8") from None
            except ValueError as error:
                raise Unreadable(f"it is not a sound JSON object: {error}") from None

    def _by_image(
        self, path: str, split: Split | None, index: sqlite3.Connection, categories: dict[str, str]
    ) -> Iterator[Annotation]:
        for (image_id,) in index.execute("SELECT DISTINCT image FROM boxes WHERE image NOT IN (SELECT id FROM images)"):
            self.findings.add(kinds.ORPHAN_BOXES, Place(path), f"image_id {image_id}")
        if not index.execute("SELECT 1 FROM boxes").fetchone():
            # A withheld test split lists its images and no boxes. They are unlabelled, not empty.
            self.findings.add(kinds.NO_BOXES, Place(path))
            return
        for image_id, image in index.execute("SELECT id, facts FROM images ORDER BY rowid"):
            name, size = marshal.loads(image)
            with self.reading(path, name):
                shapes = []
                for (facts,) in index.execute("SELECT facts FROM boxes WHERE image = ? ORDER BY rowid", (image_id,)):
                    category, edges, crowd = marshal.loads(facts)
                    if category not in categories:
                        raise Unreadable(f"category_id {category} is not among the file's categories")
                    shapes.append(Shape(categories[category], edges, False, crowd))
                found = only(self.tree.find_images(name, near=path, split=split))
                yield Annotation(path, found, shapes, image_name=name, size=size, split=split)


def _id(value: Any) -> str:
    """7, 7.0 and "7" are one id: converters mix them."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _edges(item: dict[str, Any]) -> Edges:
    box, outline = item.get("bbox"), item.get("segmentation")
    if not box and isinstance(outline, list) and any(outline):
        return around([number(value, "a point") for polygon in outline for value in polygon] or [0, 0])
    if not isinstance(box, list) or len(box) != 4:
        raise Unreadable(f"its bbox is {json.dumps(box):.60}, not [x, y, width, height]")
    x, y, width, height = [number(value, "a bbox value") for value in box]
    return x, y, x + width, y + height


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it has no {error}"
    if isinstance(error, sqlite3.IntegrityError):
        return "its id is used twice"
    return str(error) if isinstance(error, Unreadable) else "it is not in COCO's form"
