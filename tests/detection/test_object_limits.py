from pipefit.detection.convention import BOX_KEYS
from tests.data_cases import DATA, GOOD, LABEL, TEXT, changed
from tests.detection.test_honest_splits import inspect_data
from tests.detection.test_intake import Import


def build_objects(count, side, name=b"circle", class_id=1):
    edges = {key: [edge] * count for key, edge in zip(BOX_KEYS, (0.0, 0.0, side, side), strict=True)}
    return edges | {TEXT: [name] * count, LABEL: [class_id] * count}


def test_more_objects_than_the_detector_returns_are_named(tmp_path):
    assert Import(tmp_path, changed(build_objects(100, 0.1))).warnings == ""
    result = Import(tmp_path, changed(build_objects(101, 0.1)))
    assert f"more than 100 objects (1): {DATA}, record 8, image img_007.jpg: it has 101" in result.warnings
    assert "caps recall" in result.warnings and inspect_data(result.data)["warnings"] == result.verdict.warnings


def test_a_class_that_is_too_small_at_the_input_size_is_named(tmp_path):
    result = Import(
        tmp_path, {DATA: GOOD[:20] + [record | build_objects(2, 1 / 64, b"bird", 3) for record in GOOD[20:]]}
    )
    expected = "20 of 20 boxes of 'bird' average 6.0 pixels, and would reach 8 at an image size of 512"
    assert expected in result.warnings and "PIPEFIT_IMAGE_SIZE" in result.warnings and "'circle'" not in result.warnings
    assert inspect_data(result.data)["warnings"] == result.verdict.warnings


def test_a_few_small_objects_are_not_reported(tmp_path):
    assert Import(tmp_path, changed(build_objects(2, 1 / 64))).warnings == ""
