"""Pascal VOC, which is what labelImg writes by default: one XML file per image."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from pipefit.detection.convert.annotation import Annotation, Reader, Shape, flag, number, stated_size
from pipefit.detection.convert.tree import Unreadable, best_named, decoded, image_key, only, stem

_TAG = re.compile(r"<(\w+)")
_COMMENT = re.compile(r"<!--.*?(-->|$)", re.DOTALL)
# .NET declares UTF-16 in files that it saves as UTF-8. Real UTF-16 is known by its first bytes.
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf-?16))([\w.-]+)""")


class VocReader(Reader):
    title = "Pascal VOC"

    def is_present(self) -> bool:
        return not self.chosen and any(map(self._is_voc, self.tree.files(".xml")))

    def annotations(self) -> Iterator[Annotation]:
        for path in self.tree.files(".xml"):
            # A file named after an image is read whatever it looks like, so that damage is not passed over.
            if self.tree.has_image(stem(path)) or self._is_voc(path):
                with self.reading(path):
                    root = _parse(self.tree.read(path))
                    if root.tag == "annotation":
                        yield Annotation(
                            file=path,
                            image=self._image(path, root),
                            shapes=list(_shapes(root)),
                            size=stated_size(root.findtext("size/width"), root.findtext("size/height")),
                        )

    def _is_voc(self, path: str) -> bool:
        first_tag = _TAG.search(_COMMENT.sub("", self.tree.head(path)))
        return first_tag is not None and first_tag[1] == "annotation"

    def _image(self, path: str, root: ElementTree.Element) -> str | None:
        # labelImg pairs files by their own names. What is written inside goes stale when they are renamed or moved.
        written = [(root.findtext(tag) or "").strip() for tag in ("filename", "path")]
        own = written[0] if image_key(written[0]) == image_key(stem(path)) else stem(path)
        for name in (own, *filter(None, written)):
            if images := self.tree.find_images(re.split(r"[\\/]", name)[-1], near=path):
                for hint in written:
                    if len(images) > 1 and image_key(hint) == image_key(name):
                        images = best_named(self.tree.find_images(hint, near=path), hint)
                return only(images)
        return None


def _parse(content: bytes) -> ElementTree.Element:
    declared = _DECLARED_ENCODING.match(content)
    text = decoded(content, declared[1].decode() if declared else None).strip()
    if "<!ENTITY" in text:
        raise Unreadable("it declares XML entities, which can expand without bound; write their values out")
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise Unreadable(f"the XML is damaged: {error}" if text else "the file is empty") from None


def _shapes(root: ElementTree.Element) -> Iterator[Shape]:
    for index, item in enumerate(root.iter("object"), 1):
        # Direct children only: a person's <part> has a name and a box of its own.
        boxes = item.findall("bndbox")
        if not boxes:
            raise Unreadable(f"object {index} has no <bndbox>; only upright boxes can be read")
        for box in boxes:
            xmin, ymin, xmax, ymax = (
                number(box.findtext(edge), f"<{edge}> of object {index}") for edge in ("xmin", "ymin", "xmax", "ymax")
            )
            yield Shape(item.findtext("name") or "", (xmin, ymin, xmax, ymax), flag(item.findtext("difficult")))
