import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipefit.detection.label_map import format_label_map, parse_label_map, read_label_map
from pipefit.errors import UserError

TEXT = "item {\n  id: 1\n  name: 'café'\n}\nitem {\n  id: 2\n  name: 'dog'\n}\n"
SAVED = {
    "plain": TEXT.encode(),
    "byte order mark": TEXT.encode("utf-8-sig"),
    "PowerShell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "old Mac": ("# classes\n" + TEXT).replace("\n", "\r").encode(),
    "decomposed": unicodedata.normalize("NFD", TEXT).encode(),
    "one line": 'item{id:2,name:"dog"}, item : {name : "café";\tid : 1}'.encode(),
    "escaped": TEXT.replace("é", r"\303\251").encode(),
    "display names": TEXT.replace("name:", "name: '/m/01' display_name:").encode(),
    "keypoints": TEXT.replace("id: 1", "id: 1 keypoints { id: 0 label: 'nose' } frequency: RARE").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_is_saved(tmp_path, way):
    (tmp_path / "map").write_bytes(SAVED[way])
    assert read_label_map(str(tmp_path / "map")) == {1: "café", 2: "dog"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.encode("cp1252"), "not UTF-8"),
        (TEXT.replace("'dog'", "\u2018dog\u2019").encode(), "7:9"),
        (TEXT.replace("id: 2", "id: 1").encode(), "id 1 is both 'café' and 'dog'"),
        (TEXT.replace("id: 2", "").encode(), "item 2 has no id"),
        (TEXT.replace("item", "Item", 1).encode(), "Item"),
        (TEXT.encode()[:-3], "Expected"),
        (b"", "no items"),
        (b" " * 5_000_000, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(tmp_path, content, cause):
    (tmp_path / "map").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_label_map(str(tmp_path / "map"))


names = st.text(min_size=1).map(lambda text: unicodedata.normalize("NFC", text))


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, 10**6), names, min_size=1))
def test_round_trip(label_map):
    assert parse_label_map(format_label_map(label_map)) == label_map
