import io

from rich.console import Console

from pipefit.history import RunSummary
from pipefit.local.display import Display


def concluded(**fields):
    console = Console(file=io.StringIO(), width=80)
    Display(RunSummary(**fields), console).conclude()
    return " ".join(console.file.getvalue().split())


def scored(ap50):
    return {"ap50": ap50, "ap": ap50 / 2, "boxes": 1200, "images": 7}


def test_each_class_is_shown_beside_the_baseline_and_an_absent_one_has_no_score():
    text = concluded(
        classes=["[red]cat", "dog", "only in test"],
        split_labels={"eval": "val"},
        metrics={"classes": {"[red]cat": scored(0.8), "dog": scored(0.6)}, "absent_classes": {"emu": {"boxes": 0}}},
        baseline_metrics={"classes": {"[red]cat": scored(0.5), "dog": scored(0.0)}, "unknown_classes": ["dog"]},
    )
    assert "dog 1,200 7 0.600 0.300 not in model [red]cat 1,200 7 0.800 0.400 0.500 0.250" in text
    assert "Absent from the val split, and so not scored: emu, only in test" in text


def test_of_many_classes_the_weakest_are_shown():
    text = concluded(metrics={"classes": {f"c{number}": scored(1 - number / 1000) for number in range(1000)}})
    assert "c999 " in text and "c0 " not in text and "weakest 15 of 1,000" in text
