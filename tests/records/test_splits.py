import pytest

from pipefit.records.splits import role_of, splits_of_paths


@pytest.mark.parametrize(
    ("path", "role"),
    [
        ("train.record", "train"),
        ("TRAINING/a.tfrecord", "train"),
        ("myTrainSet.tfrecord", "train"),
        ("Split-eval/data_tfrecord-00000-of-00001.gz", "eval"),
        ("coco_val2017.record-00003-of-00010", "eval"),
        ("pets-validation.tfrecord-00000-of-00002", "eval"),
        ("testset.tfrecord", "test"),
        ("test/train-cars.tfrecord", "test"),
        ("train_data/test.record", "test"),
        ("my-test-project_train.record", "train"),
        ("valrecord", "eval"),
        ("trains.record", None),
        ("latest.record", None),
        ("interval/contest.record", None),
        ("strain_valves.record", None),
        ("données.record", None),
    ],
)
def test_role(path, role):
    assert role_of(path) == role


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        (["train_test_strips.record", "val_test_strips.record"], ["train", "val"]),
        (["test_strips_train.record", "test_strips_test.record"], ["train", "test"]),
        (["train/train-cars.tfrecord", "valid/train-cars.tfrecord"], ["train", "valid"]),
        (["dev_board-0.record", "dev_board-1.record"], [None, None]),
    ],
)
def test_a_word_in_every_name_is_no_split(paths, labels):
    assert [split and split.label for split in splits_of_paths(paths)] == labels


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        ("mytrain.record mytest.record val.record", "train test val"),
        ("trainimgs/trainimgs-0 trainimgs/trainimgs-1 testimgs/testimgs-0", "train train test"),
        ("cocotrain.record cocovalidation.record other.record", "train validation -"),
        ("strain.record latest.record interval.record", "- - -"),
        ("coco_val.record coco_testdev.record test-dev2017/a", "val test test"),
        ("train/train.record val/eval.record test/eval.record", "train eval test"),
        ("test/train.record test/val.record", "train val"),
    ],
)
def test_joined_and_double_names(paths, labels):
    assert [split.label if split else "-" for split in splits_of_paths(paths.split())] == labels.split()
