import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity as client_quantity

from pipefit.errors import UserError
from pipefit.resources import GI, MI, format_cpu, format_memory, parse_cpu, parse_memory, parse_quantity
from pipefit.resources.quantities import parse_duration

seeded = settings(derandomize=True, deadline=None, database=None)


@seeded
@given(
    st.decimals(0, 10**5, places=3).map(str),
    st.sampled_from(["", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti", "Pi", "e3", "E2", "e-2"]),
)
def test_a_quantity_has_the_value_that_the_kubernetes_client_gives(number, unit):
    assert parse_quantity(number + unit) == client_quantity(number + unit)


@seeded
@given(st.text("0123456789.,+-eEmMiGB ٣", max_size=8))
def test_any_text_gives_a_value_or_a_user_error(text):
    for parse in (parse_memory, parse_cpu, parse_duration):
        try:
            assert parse(text) > 0
        except UserError as error:
            assert text.strip() in str(error)


@seeded
@given(st.integers(1, 256_000), st.integers(1, 10 * 1024), st.integers(20 * MI, 2**45))
def test_formatted_amounts_read_back(millis, mebibytes, size):
    assert parse_cpu(format_cpu(millis)) == millis
    assert parse_memory(format_memory(mebibytes * MI)) == mebibytes * MI
    assert math.isclose(parse_memory(format_memory(size)), size, rel_tol=0.05)


@pytest.mark.parametrize(
    ("text", "size"), [("1.5Gi", 1536 * MI), ("2G", 2 * 10**9), ("536870912", 512 * MI), ("0.1Gi", 107374183)]
)
def test_memory(text, size):
    assert parse_memory(text) == size


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("512m", "Write 512Mi"),
        ("512", "Write 512Mi"),
        ("4", "Write 4Gi"),
        ("4GB", "Write 4Gi"),
        ("4 GiB", "Write 4Gi"),
        ("2g", "Write 2Gi"),
        ("1,5Gi", "Write 1.5Gi"),
        ("1,536Mi", "a number and a unit"),
        ("-1Gi", "above zero"),
        ("512k", "Check the unit"),
    ],
)
def test_a_mistaken_size_is_refused_with_what_was_meant(text, advice):
    with pytest.raises(UserError, match=advice):
        parse_memory(text)


@pytest.mark.parametrize("text", ["0", "-1", "500", "500M", "2Gi", "0.0001", "0.5m", "two", "nan"])
def test_a_mistaken_cpu_is_refused(text):
    with pytest.raises(UserError, match="500m"):
        parse_cpu(text)


def test_durations():
    assert [parse_duration(text) for text in ("90", "90s", "45m", "1h30m", "2d")] == [90, 90, 2700, 5400, 172800]
    for text in ("1h30", "0s", "", "1.5h", "10:00"):
        with pytest.raises(UserError):
            parse_duration(text)


def test_sizes_for_people():
    sizes = (200 * MI, 2 * GI, int(2.1 * GI), 1536 * MI, 1280 * MI, GI - 1, 300, 0)
    assert list(map(format_memory, sizes)) == ["200Mi", "2Gi", "2.1Gi", "1.5Gi", "1280Mi", "1Gi", "1Ki", "0"]
