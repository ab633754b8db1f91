import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from pipefit.local.attempt import MOST_KEPT_SAMPLES, Timeline
from pipefit.local.machine import Machine
from pipefit.resources import StepResources


def test_steps_together_never_hold_more_than_the_machine_has():
    machine, rng, lock = Machine(2000, 100, ["a", "b"]), random.Random(0), threading.Lock()
    held, seen = [], []

    def use(wanted):
        with machine.lease(wanted) as lease:
            with lock:
                held.append(lease)
                seen.append(list(held))
            time.sleep(0.002)
            with lock:
                held.remove(lease)

    steps = [StepResources(rng.randint(1, 2500), rng.randint(1, 120), rng.choice([0, 0, 1, 3])) for _ in range(200)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(use, steps))
    shared = [leases for leases in seen if len(leases) > 1]
    assert len(seen) == 200 and shared
    for leases in shared:
        gpus = [gpu for lease in leases for gpu in lease.gpus]
        assert sum(lease.grant.cpu_millis for lease in leases) <= 2000
        assert sum(lease.grant.memory_bytes for lease in leases) <= 100
        assert len(gpus) == len(set(gpus))


def test_a_gpu_step_sees_only_its_own_devices():
    machine = Machine(2000, 100, ["a", "b", "c"])
    with machine.lease(StepResources(1, 1, gpu=2)) as first, machine.lease(StepResources(1, 1, gpu=1)) as second:
        assert [lease.environment()["CUDA_VISIBLE_DEVICES"] for lease in (first, second)] == ["a,b", "c"]


def test_a_timeline_stays_short_and_keeps_the_peak():
    timeline, rng = Timeline(), random.Random(0)
    readings = [(index * 0.37, rng.randrange(10**9)) for index in range(20_000)]
    for reading in readings:
        timeline.add(*reading)
    assert MOST_KEPT_SAMPLES // 2 <= len(timeline.samples()) <= MOST_KEPT_SAMPLES
    assert max(value for _, value in timeline.samples()) == max(value for _, value in readings)
