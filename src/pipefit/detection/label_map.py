"""label_map.pbtxt: the names of the class ids."""

import json
import unicodedata
from collections.abc import Mapping

from google.protobuf import text_format

from pipefit.errors import UserError
from pipefit.records.example import message_class
from pipefit.storage import locate

MAX_LABEL_MAP_BYTES = 4 << 20  # Open Images' 20,000 classes take about 1.5 MB.

_LabelMap = message_class(
    """
    name: "label_map.proto"
    message_type {
      name: "Item"
      field { name: "name" number: 1 type: TYPE_STRING }
      field { name: "id" number: 2 type: TYPE_INT64 }
      field { name: "display_name" number: 3 type: TYPE_STRING }
      field { name: "keypoints" number: 4 label: LABEL_REPEATED type_name: "Keypoint" }
      field { name: "ancestor_ids" number: 5 label: LABEL_REPEATED type: TYPE_INT64 }
      field { name: "descendant_ids" number: 6 label: LABEL_REPEATED type: TYPE_INT64 }
      field { name: "frequency" number: 7 type_name: "Frequency" }
      field { name: "instance_count" number: 8 type: TYPE_INT64 }
    }
    message_type {
      name: "Keypoint"
      field { name: "id" number: 1 type: TYPE_INT64 }
      field { name: "label" number: 2 type: TYPE_STRING }
    }
    enum_type {
      name: "Frequency"
      value { name: "UNSPECIFIED" number: 0 } value { name: "FREQUENT" number: 1 }
      value { name: "COMMON" number: 2 } value { name: "RARE" number: 3 }
    }
    message_type { name: "LabelMap" field { name: "item" number: 1 label: LABEL_REPEATED type_name: "Item" } }
    """,
    "LabelMap",
)


def read_label_map(location: str) -> dict[int, str]:
    """Returns each id's name, or its display name if it has one."""
    file_system, path = locate(str(location))
    with file_system.open(path, "rb") as file:
        content = file.read(MAX_LABEL_MAP_BYTES + 1)
    if len(content) > MAX_LABEL_MAP_BYTES:
        raise UserError(f"The label map {location} is over the limit of {MAX_LABEL_MAP_BYTES >> 20} MiB.")
    try:
        return parse_label_map(content.decode(json.detect_encoding(content)))
    except UnicodeDecodeError:
        raise UserError(f"The label map {location} is not UTF-8 text. Save it as UTF-8.") from None
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise UserError(
            f"Cannot read the label map {location}: {str(error)[:200]}. Each class is item {{ id: 1 name: 'cat' }}."
        ) from None


def parse_label_map(text: str) -> dict[int, str]:
    text = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")
    names: dict[int, str] = {}
    for number, item in enumerate(text_format.Parse(text, _LabelMap()).item, 1):
        name = item.display_name or item.name
        if not name or not item.HasField("id"):
            raise ValueError(f"item {number} has no {'id' if name else 'name'}")
        if names.setdefault(item.id, name) != name:
            raise ValueError(f"id {item.id} is both {names[item.id]!r} and {name!r}")
    if not names:
        raise ValueError("it has no items")
    return dict(sorted(names.items()))


def format_label_map(names: Mapping[int, str]) -> str:
    """The text of a label map. Save it as UTF-8."""
    items = [{"id": class_id, "name": name} for class_id, name in sorted(names.items())]
    return text_format.MessageToString(_LabelMap(item=items), as_utf8=True)
