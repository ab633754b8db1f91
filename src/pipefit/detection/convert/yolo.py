"""YOLO, as Darknet, Ultralytics and labelImg keep it: one text file per image, one row per object."""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property

from pipefit.detection.convert import kinds
from pipefit.detection.convert.annotation import Annotation, Reader, Shape, around, number
from pipefit.detection.convert.splitting import listed_images
from pipefit.detection.convert.tree import LIST_SUFFIXES, Unreadable, folder_split, only, shared_depth, stem
from pipefit.detection.convert.yolo_config import Config, config_files, is_names_file, read_config
from pipefit.records.findings import Place
from pipefit.records.splits import Split

_FIRST_ROW = re.compile(r"\s*(#.*\s+)*\d+(\.0*)?([ \t,;]+[-+]?[\d.][\d.eE+-]*){4}")


class YoloReader(Reader):
    title = "YOLO"

    def is_present(self) -> bool:
        if self.chosen and self.chosen.lower().endswith(".json"):
            return False
        has_config = bool(config_files(self.tree, self.chosen))
        return any(
            (has_config or self.tree.has_image(stem(path))) and self._starts_with_row(path)
            for path in self.tree.files(".txt")
        )

    def annotations(self) -> Iterator[Annotation]:
        self.classes = [name for config in self._configs for name in config.names.values()]
        self.applies_exif = any(config.is_ultralytics for config in self._configs)
        config_of: dict[str, Config | None] = {}
        labelled: set[str | None] = set()
        for path in filter(self._is_label_file, self.tree.files(".txt")):
            with self.reading(path):
                folder = posixpath.dirname(path)
                if folder not in config_of:
                    config_of[folder] = self._config_for(folder)
                image = only(self.tree.find_images(stem(path), near=path))
                labelled.add(image)
                yield Annotation(path, image, self._shapes(path, config_of[folder]), in_fractions=True)
        if self.applies_exif:
            yield from self._backgrounds(labelled)

    def declared_splits(self) -> Iterator[tuple[str, Split]]:
        for config in self._configs:
            for split, location in config.splits:
                found = False
                with self.reading(config.file):
                    for image in self._images_at(location, config):
                        own = folder_split(posixpath.dirname(image))
                        yield image, own if own and own.role == split.role else split
                        found = True
                if not found:
                    self.findings.add(kinds.NO_SPLIT_PATH, Place(config.file), location)

    @cached_property
    def _configs(self) -> list[Config]:
        configs = []
        for path in config_files(self.tree, self.chosen):
            with self.reading(path):
                configs.append(read_config(self.tree, path))
        return configs

    def _starts_with_row(self, path: str) -> bool:
        return bool(_FIRST_ROW.match(self.tree.head(path)))

    def _is_label_file(self, path: str) -> bool:
        # train.txt, test.txt and classes.txt may share their names with an image.
        name = stem(path)
        if self.tree.has_image(name) and not (is_names_file(path) or name.lower() in ("train", "val", "valid", "test")):
            return True
        return self._starts_with_row(path) and not is_names_file(path)

    def _config_for(self, folder: str) -> Config | None:
        """labelImg writes a classes.txt into each folder, and their orders can differ."""

        def nearness(config: Config) -> tuple[bool, int, bool]:
            own = config.file.split("/")[:-1]
            depth = shared_depth(own, folder.split("/"))
            return config.is_ultralytics and depth == len(own), depth, depth == len(own)

        named = [config for config in self._configs if config.names]
        if not named:
            self.findings.add(kinds.UNNAMED_CLASSES, Place(folder or "."))
            return None
        best = max(named, key=lambda config: (nearness(config), len(config.names)))
        for other in named:
            if nearness(other) == nearness(best) and not other.names.items() <= best.names.items():
                raise Unreadable(f"{best.file} and {other.file} name its classes differently; give one as the source")
        return best

    def _shapes(self, path: str, config: Config | None) -> list[Shape]:
        shapes = []
        for line, row in enumerate(self.tree.text(path).splitlines(), 1):
            if fields := row.partition("#")[0].split():
                try:
                    shapes.append(self._shape(fields, path, config))
                except Unreadable as fault:
                    raise Unreadable(f"line {line}: {fault}") from None
        return shapes

    def _shape(self, fields: list[str], path: str, config: Config | None) -> Shape:
        has_box = len(fields) == 5 or (len(fields) > 5 and config is not None and config.has_keypoints)
        if not has_box and (len(fields) < 7 or len(fields) % 2 == 0):
            raise Unreadable(f"expected 5 values with spaces between (class, x, y, width, height), found {len(fields)}")
        index, *values = [number(field, "a value") for field in fields]
        if not index.is_integer() or index < 0:
            raise Unreadable(f"the class is {fields[0]}, not a whole number from 0")
        if config and index not in config.names:
            raise Unreadable(f"class {index:g} is not in {config.file}, which ends at {max(config.names)}")
        name = config.names[int(index)] if config else f"class_{index:.0f}"
        if not config and name not in self.classes:
            self.classes = sorted([*self.classes, name], key=lambda known: (len(known), known))
        if not has_box:
            self.findings.add(kinds.POLYGON, Place(path))
            return Shape(name, around(values))
        x, y, width, height = values[:4]
        left, top, right, bottom = map(_snapped, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        return Shape(name, (left, top, right, bottom))

    def _backgrounds(self, labelled: set[str | None]) -> Iterator[Annotation]:
        """To Ultralytics an image without a label file has no objects. A folder without any is just unlabelled."""
        folders = {posixpath.dirname(image) for image in labelled if image}
        for image in self.tree.images:
            if image not in labelled and posixpath.dirname(image) in folders:
                self.findings.add(kinds.BACKGROUND, Place(image))
                yield Annotation(image, image, [], in_fractions=True)

    def _images_at(self, location: str, config: Config) -> list[str]:
        """Paths in a configuration usually start on another machine, so ever shorter endings of them are tried."""
        parts = [part for part in location.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        for start in range(len(parts) or 1):
            ending = "/".join(parts[start:])
            if folder_split(ending) != folder_split("/".join(parts[-2:])):
                continue
            for base in (posixpath.dirname(config.file), ""):
                path = posixpath.join(base, ending)
                if path in self.tree.files(*LIST_SUFFIXES):
                    return listed_images(self.tree, path, self.findings)
                if images := [image for image in self.tree.images if image.startswith(posixpath.join(path, ""))]:
                    return images
        return []


def _snapped(edge: float) -> float:
    """Rounding to six decimals puts a box that touches the border just past it. That is not worth a warning."""
    return 0.0 if -1e-5 < edge < 0 else 1.0 if 1 < edge < 1 + 1e-5 else edge
