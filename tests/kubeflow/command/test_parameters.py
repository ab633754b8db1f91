import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipefit.errors import UserError
from pipefit.kubeflow.command.parameters import typed_parameters


def spec(kind, **more):
    return {"root": {"inputDefinitions": {"parameters": {"p": {"parameterType": kind, **more}}}}}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.tuples(st.just("NUMBER_INTEGER"), st.integers(-(2**53), 2**53))
    | st.tuples(st.just("NUMBER_DOUBLE"), st.floats(allow_nan=False, allow_infinity=False))
    | st.tuples(st.just("BOOLEAN"), st.booleans())
    | st.tuples(st.just("LIST"), st.lists(st.integers(0, 9)))
    | st.tuples(st.just("STRUCT"), st.dictionaries(st.sampled_from("abc"), st.booleans()))
)
def test_a_value_survives_being_typed(case):
    kind, value = case
    found = typed_parameters(spec(kind), {"p": json.dumps(value)})["p"]
    assert (type(found), found) == (type(value), value)


@pytest.mark.parametrize("text", ["007", "true", '{"num_steps": 5}', ""])
def test_text_stays_text(text):
    assert typed_parameters(spec("STRING"), {"p": text}) == {"p": text}


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("NUMBER_INTEGER", "1.5"),
        ("NUMBER_INTEGER", str(2**53 + 1)),
        ("NUMBER_DOUBLE", "nan"),
        ("NUMBER_DOUBLE", "0,5"),
        ("BOOLEAN", "maybe"),
        ("LIST", "{}"),
        ("LIST", "[NaN]"),
    ],
)
def test_a_value_of_the_wrong_type(kind, text):
    with pytest.raises(UserError, match="parameter 'p'"):
        typed_parameters(spec(kind), {"p": text})


def test_unknown_missing_and_defaulted():
    with pytest.raises(UserError, match=r"no runtime parameter 'q'. It has: p"):
        typed_parameters(spec("STRING"), {"q": "1"})
    with pytest.raises(UserError, match="--runtime-parameter=p=VALUE"):
        typed_parameters(spec("STRING"), {})
    assert typed_parameters(spec("NUMBER_INTEGER", defaultValue=0), {}) == {}
