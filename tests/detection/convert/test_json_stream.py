import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipefit.detection.convert import json_stream

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=50),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=10,
)
DOCUMENTS = st.dictionaries(st.text(max_size=3), VALUES | st.lists(VALUES, max_size=4), max_size=4)


def items(text, chunk):
    with patch.object(json_stream, "_CHUNK_CHARACTERS", chunk):
        return list(json_stream.list_items(io.StringIO(text)))


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(DOCUMENTS, st.sampled_from([None, 2]), st.integers(1, 70), st.floats(0, 0.999))
def test_agrees_with_the_json_module_wherever_chunks_end_and_refuses_any_cut(document, indent, chunk, cut):
    text = json.dumps(document, indent=indent)
    assert items(text, chunk) == [
        (key, item) for key, held in document.items() if isinstance(held, list) for item in held
    ]
    with pytest.raises(ValueError, match=r"^line \d+: "):
        items(text[: int(cut * len(text))], chunk)


def test_names_the_line_of_a_fault_past_the_first_chunk():
    with pytest.raises(ValueError, match="line 52: Expecting value"):
        items('{"a": [\n' + "1,\n" * 50 + "oops,\n" + "1,\n" * 50 + "1]}", 16)


def test_an_endless_item_is_refused(monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_ITEM_CHARACTERS", 100)
    with pytest.raises(ValueError, match="over the limit"):
        items('{"a": ["' + "x" * 1000 + '"]}', 16)
    with pytest.raises(ValueError, match="nested too deeply"):
        items('{"a": ' + "[" * 100_000, 1 << 20)
