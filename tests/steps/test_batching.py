import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipefit.errors import UserError
from pipefit.steps.fitting.batching import RESERVED_BYTES, plan_batch
from pipefit.steps.grant import Grant

MI = 1 << 20


@settings(derandomize=True)
@given(st.integers(1, 64), st.integers(1, 16), st.integers(1200, 16000), st.integers(1, 1000))
def test_the_parts_make_up_the_batch_and_fit_the_grant(batch_size, cores, memory, example):
    plan, larger = (
        plan_batch(Grant(1000 * cores, each * MI), batch_size, example * MI, 0, 0) for each in (memory, 10**6)
    )
    assert plan.part_size * plan.part_count == batch_size and plan.workers <= min(cores, plan.part_count)
    held = plan.part_size * plan.workers
    assert held == 1 or RESERVED_BYTES + held * example * MI <= memory * MI
    assert plan.part_size <= larger.part_size
    assert plan.part_size == larger.part_size or larger.part_size * example > memory - 1200


def test_the_batch_in_memory_follows_the_grant():
    plans = [plan_batch(Grant(2000, memory * MI), 8, 200 * MI, 0, 0) for memory in (1280, 1600, 2048, 3072)]
    assert [(plan.part_size, plan.workers) for plan in plans] == [(1, 1), (2, 1), (4, 1), (4, 2)]


def test_gpus_take_the_whole_batch_in_equal_shares():
    assert plan_batch(Grant(4000, 8000 * MI, 2), 8, 100 * MI, 0, gpus=2) == (8, 1, 1)
    with pytest.raises(UserError, match="cannot be shared by 3 GPUs"):
        plan_batch(Grant(4000, 8000 * MI, 3), 8, 100 * MI, 0, gpus=3)


def test_an_example_that_cannot_fit_is_refused():
    with pytest.raises(UserError, match=r"one example needs about \d+Mi, and this step has 2048Mi"):
        plan_batch(Grant(1000, 2048 * MI), 8, 3000 * MI, 0, 0)
