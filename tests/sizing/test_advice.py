import random

import pytest

from pipefit.resources import MI
from pipefit.sizing.advice import advise
from pipefit.sizing.growth import format_data
from tests.sizing.histories import advice, advised, run


def in_band(request, peak):
    return peak + 100 <= request <= max(1.3 * peak, peak + 256)


def curve(peaks, **fields):
    return [run(megabytes, peak, **fields) for megabytes, peak in peaks.items()]


def test_advice_lies_in_the_band_and_survives_noisy_reruns():
    chance = random.Random(0)
    for _ in range(300):
        peak, request = 30 * 2 ** chance.uniform(0, 10), 64 * 2 ** chance.uniform(0, 10)
        runs = [run(100, peak, limit=max(request, peak))]
        request = advised(runs, memory=request)
        assert in_band(request, peak)
        if request % 32 == 0:  # One that was left alone may lie at the very edge.
            for _ in range(4):
                runs.append(run(100, peak * chance.uniform(0.96, 1.04), limit=request))
                assert advised(runs, memory=request) == request


@pytest.mark.parametrize(("asked", "kept"), [(1099, False), (1100, True), (1300, True), (1301, False)])
def test_the_edges_of_the_band(asked, kept):
    assert advised([run(100, 1000)], memory=asked) == (asked if kept else 1216)


def test_a_launcher_that_was_measured_larger_gets_its_room():
    assert advised([run(100, 100, launcher_memory_bytes=300 * MI)], memory=256) >= 400


@pytest.mark.parametrize("share", [0.4, 0.6, 0.97])
def test_a_step_that_fills_its_grant_moves_once_and_no_further(share):
    runs, requests = [], [1024]
    for _ in range(5):
        runs.append(run(100, share * requests[-1], limit=requests[-1]))
        requests.append(advised(runs, memory=requests[-1]))
    assert len(set(requests[1:])) == 1
    assert "takes more when it is given more" in advice(runs, memory=requests[-1]).memory.reason


@pytest.mark.parametrize("status", ["cached", "skipped", "failed"])
def test_steps_that_did_not_finish_say_nothing(status):
    idle = run(900, 50, status=status)
    assert advised([idle]) == 8192
    assert advice([idle]).memory.reason.startswith("Not enough data")
    assert advice([run(100, 1000), idle]) == advice([run(100, 1000)])


def test_out_of_memory_is_a_lower_bound():
    runs = [run(6, 600), run(100, 1030, limit=1024, status="out_of_memory")]
    assert advice(runs).only_lower_bound
    assert advised(runs, memory=1024) == advised(runs, memory=2176) == 2176
    assert advised(runs, memory=8192) == 8192
    assert advised([*runs, run(6, 600)], memory=2176) == 2176, "finishing on less data proves nothing"
    assert in_band(advised([*runs, run(100, 1200)], memory=2176), 1200)


def test_a_stop_below_a_known_peak_needs_no_guess():
    assert advised([run(100, 1000), run(100, 260, limit=256, status="out_of_memory")], memory=256) == 1216


def test_retries_count_as_bounds_until_one_finishes():
    retried = {"limit": 4096, "exceeded_limits": [1024 * MI, 2048 * MI]}
    assert advised([run(100, 300, status="failed", **retried)], memory=1024) == 4224
    assert in_band(advised([run(100, 2500, **retried)], memory=1024), 2500)


def test_a_growing_step_that_was_stopped_gets_what_its_line_says():
    runs = [*curve({10: 1000, 50: 1200, 100: 1450}), run(1000, 2050, limit=2048, status="out_of_memory")]
    assert in_band(advised(runs, memory=2048), 5950)
    assert in_band(advised(runs, memory=2048, for_megabytes=50), 1200)


@pytest.mark.parametrize(
    ("peaks", "said", "real"),
    [
        ({6: 800, 100: 812}, "Flat from 6 MB to 100 MB", 815),
        ({6: 800, 30: 950, 60: 1000, 100: 1004}, "after a warm-up", 1010),
        ({6: 930, 30: 1035, 100: 1340}, "Grows by 4.6 bytes", 5270),
        ({6: 200, 30: 222, 100: 290}, "Grows by 1.0 bytes", 1150),
    ],
)
def test_for_more_data(peaks, said, real):
    found = advice(curve(peaks), for_megabytes=1000).memory
    assert said in found.reason
    assert in_band(found.advised / MI, real)
    assert advised(curve(peaks), memory=found.advised / MI, for_megabytes=1000) == found.advised / MI


@pytest.mark.parametrize(
    "peaks",
    [
        {100: 800},
        {98: 800, 100: 800, 103: 800},
        {2: 800, 6: 800, 30: 800},
        {6: 800, 100: 1200},
        {6: 800, 50: 830, 100: 1600},
        {6: 800, 30: 1500, 100: 1800},
        {6: 800, 70: 800, 99: 800},
    ],
)
def test_not_enough_data_never_lowers_a_request(peaks):
    found = advice(curve(peaks), for_megabytes=2000).memory
    assert found.reason.startswith("Not enough data")
    assert not found.changes
    assert in_band(advised(curve(peaks), memory=512, for_megabytes=2000), max(peaks.values()))


def test_noisy_lines_are_covered_without_much_waste():
    chance = random.Random(1)
    for _ in range(200):
        base, slope = chance.uniform(100, 1500), chance.uniform(2, 10)
        runs = curve({size: base + slope * size + chance.uniform(-6, 6) for size in (6, 30, 60, 100)})
        real = base + slope * 1000
        assert real + 100 <= advised(runs, memory=64, for_megabytes=1000) <= 1.4 * real


def test_only_our_own_executors_are_trusted_to_have_bounded_buffers():
    rising = {6: 919, 30: 940, 100: 990}
    assert advised(curve(rising, executor="pipefit.steps.trainer.Executor"), for_megabytes=1000) == 1184
    assert advised(curve(rising), for_megabytes=1000) > 1700
    hoarding = curve({6: 919, 30: 990, 100: 1200}, executor="pipefit.steps.trainer.Executor")
    assert "Grows" in advice(hoarding, for_megabytes=1000).memory.reason


def test_only_the_executor_in_use_counts():
    ours, stock = curve({6: 270, 100: 285}), curve({6: 930, 30: 1035, 100: 1340}, executor="tfx.Executor")
    assert advised(ours + stock, for_megabytes=1000) > 5270
    assert advised(stock + ours, for_megabytes=1000) == 448
    assert advised([*ours, *stock, run(100, 0, status="cached")], for_megabytes=1000) == 448


@pytest.mark.parametrize("change", [{"workload_digest": "larger images"}, {"code_digest": "another model"}])
def test_other_settings_or_code_count_only_if_they_made_no_difference(change):
    before = curve({6: 800, 30: 805}, code_digest="first")
    assert "Flat" in advice([*before, run(100, 810, **change)], for_megabytes=1000).memory.reason
    assert "Not enough data" in advice([*before, run(100, 1400, **change)], for_megabytes=1000).memory.reason
    assert in_band(advised([*before, run(30, 400, **change)]), 400)


def test_a_small_trial_of_new_settings_does_not_shrink_what_the_full_data_needs():
    found = advice([run(1000, 5300), run(6, 930, workload_digest="trial")], memory=6144).memory
    assert (found.changes, found.reason.startswith("Not enough data")) == (False, True)


def test_plain_tuning_does_not_undo_advice_for_more_data():
    runs = curve({6: 930, 30: 1035, 100: 1340})
    assert advised(runs, memory=6144) == 6144
    assert in_band(advised(runs, memory=6144, for_megabytes=100), 1340)
    assert in_band(advised(runs, memory=1024), 1340)


def test_a_run_that_got_no_gpu_says_nothing_about_one_that_will():
    without, with_gpu = run(100, 1000, gpu=1), run(100, 3000, gpu=1, granted_gpu=1)
    assert advised([without], gpu=1) == 8192
    assert in_band(advised([with_gpu, without], gpu=1), 3000)
    assert in_band(advised([without, with_gpu]), 1000)


def test_memory_is_not_lowered_for_more_threads_than_were_measured():
    on_a_laptop = [run(100, 1000, cpu=8000, granted_cpu_millis=2000, cpu_seconds=39)]
    assert advised(on_a_laptop, cpu=8000) == 8192
    assert advice(on_a_laptop, cpu=8000).cpu.advised == 8000


def test_another_pipeline_in_the_same_folder_is_ignored():
    other = run(100, 5000).model_copy(update={"pipeline": "other"})
    assert advised([other, run(100, 1000)]) == 1216


@pytest.mark.parametrize(
    ("asked", "used", "fields", "expected"),
    [
        (4000, 1.0, {}, 1250),
        (4000, 2.1, {}, 4000),
        (1000, 0.1, {}, 250),
        (250, 0.95, {}, 1000),
        (1000, 3.5, {}, 1000),
        (4000, 0.3, {"free_cores": 0.3}, 4000),
        (1000, 0.1, {"wall_seconds": 1}, 1000),
    ],
)
def test_cpu(asked, used, fields, expected):
    runs = [run(100, 1000, cpu=asked, cpu_seconds=used * fields.get("wall_seconds", 20), **fields)]
    assert advice(runs, cpu=asked).cpu.advised == expected


@pytest.mark.parametrize("cores_per_thread", [0.3, 0.45, 0.7, 1.0, 1.5])
def test_cpu_does_not_creep_when_use_follows_the_threads(cores_per_thread):
    runs, requests = [], [7500]
    for _ in range(5):
        runs.append(run(100, 1000, cpu=requests[-1], cpu_seconds=20 * cores_per_thread * -(-requests[-1] // 1000)))
        requests.append(advice(runs, cpu=requests[-1]).cpu.advised)
    assert len(set(requests[1:])) == 1


def test_a_step_with_no_entry_gets_a_whole_core_unless_it_surely_needs_less():
    def first_cpu(**fields):
        return advise([run(100, 1000, cpu=4000, cpu_seconds=4, **fields)], {})[0].cpu.advised

    assert (first_cpu(), first_cpu(free_cores=0.2), first_cpu(wall_seconds=1)) == (250, 1000, 1000)


def test_format_data():
    sizes = [12, 1500, 6_013_000, 99_900_000, 123_456_789, 999_900_000, 2.5e12]
    assert list(map(format_data, sizes)) == ["12 B", "1.5 kB", "6 MB", "100 MB", "123 MB", "1 GB", "2.5 TB"]
