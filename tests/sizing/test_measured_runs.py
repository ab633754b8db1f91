"""Real peaks, in Mi, of runs on 140 kB JPEGs. docs/sizing.md has the table."""

import pytest

from tests.sizing.histories import advised, run

MEGABYTES = (6.007, 30.03, 100.15, 1000.25)
OURS = {  # The request before tuning, then the peaks.
    "example_gen": (512, 271, 284, 287, 308),
    "statistics_gen": (1280, 825, 835, 840, 844),
    "schema_gen": (1024, 804, 804, 804, 804),
    "example_validator": (1280, 814, 816, 816, 817),
    "transform": (1536, 868, 873, 873, 874),
    "trainer": (3072, 919, 940, 990, 973),
    "evaluator": (2048, 793, 801, 800, 802),
    "pusher": (256, 62, 62, 62, 62),
}


def runs_with(peaks, executor):
    return [run(size, peak, executor=executor) for size, peak in zip(MEGABYTES, peaks, strict=True)]


@pytest.mark.parametrize("step", OURS)
def test_tuned_on_100_mb_a_step_fits_1_gb_and_stays_tuned(step):
    shipped, *peaks = OURS[step]
    runs, real = runs_with(peaks, f"pipefit.steps.{step}.Executor"), peaks[-1]
    for before in (shipped, 16384):
        request = advised(runs[:3], memory=before, for_megabytes=1000)
        assert real + 100 <= request <= max(1.3 * real, real + 256)
        for history in (runs[:3], runs):
            assert advised(history, memory=request) == advised(history, memory=request, for_megabytes=1000) == request


def test_advice_for_stock_import_example_gen_is_enough_and_close():
    runs = runs_with((926, 1030, 1341, 4707), "tfx.components.example_gen.import_example_gen.executor.Executor")
    assert 4707 + 100 <= advised(runs[:3], memory=512, for_megabytes=1000) <= 1.4 * 4707
