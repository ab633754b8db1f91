"""How much of a training batch a step holds at once."""

import sys
from typing import NamedTuple

from pipefit.errors import UserError
from pipefit.steps.grant import Grant

CPU_PART_SIZE = 4  # Examples. Batch normalisation sees one part at a time.
RESERVED_BYTES = 900 << 20  # TensorFlow itself, and the records being shuffled.
KERAS_HUB_BYTES = 175 << 20
WEIGHT_COPIES = 12  # The weights, the optimiser's state, the best weights, and the gradients on their way.


class BatchPlan(NamedTuple):
    part_size: int
    """Examples that go through the model together, on all devices."""
    part_count: int
    workers: int
    """Parts that are worked on at once."""


def plan_batch(grant: Grant, batch_size: int, bytes_per_example: int, weight_bytes: int, gpus: int) -> BatchPlan:
    """Gives up workers before it makes the parts smaller, since only the size of a part changes the result."""
    if gpus and batch_size % gpus:
        raise UserError(f"A batch of {batch_size} cannot be shared by {gpus} GPUs. Make it a multiple of {gpus}.")
    sizes = [size for size in range(gpus or 1, batch_size + 1, gpus or 1) if batch_size % size == 0]
    preferred = batch_size if gpus else next((size for size in sizes if size >= CPU_PART_SIZE), batch_size)
    reserved = RESERVED_BYTES + WEIGHT_COPIES * weight_bytes + KERAS_HUB_BYTES * ("keras_hub" in sys.modules)
    if sizes[0] * bytes_per_example > grant.memory_bytes and not gpus:
        raise UserError(
            f"Training on one example needs about {(bytes_per_example + reserved) >> 20}Mi, and this step has "
            f"{grant.memory_bytes >> 20}Mi. Raise its memory in the resources file, or lower the image size."
        )
    fitting = grant.how_many(bytes_per_example, reserved_bytes=reserved, at_most=preferred)
    part_size = max((size for size in sizes if size <= fitting), default=sizes[0])
    part_count, part_bytes = batch_size // part_size, part_size * bytes_per_example + weight_bytes
    workers = grant.how_many(part_bytes, reserved_bytes=reserved, at_most=1 if gpus else min(grant.threads, part_count))
    return BatchPlan(part_size, part_count, workers)
