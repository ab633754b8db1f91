"""What each step needs: quantities, the resources file and its profiles. Pure values."""

from pipefit.resources.file import SERVING, Resources, Source, load_resources
from pipefit.resources.placement import NodeAffinity, NodePreference, NodeRequirement, Toleration
from pipefit.resources.quantities import (
    GI,
    MI,
    QuantityError,
    exact_size,
    format_cpu,
    format_memory,
    parse_cpu,
    parse_memory,
    parse_quantity,
)
from pipefit.resources.step import HELPER_RESOURCES, SERVING_RESOURCES, StepResources

__all__ = [
    "GI",
    "HELPER_RESOURCES",
    "MI",
    "SERVING",
    "SERVING_RESOURCES",
    "NodeAffinity",
    "NodePreference",
    "NodeRequirement",
    "QuantityError",
    "Resources",
    "Source",
    "StepResources",
    "Toleration",
    "exact_size",
    "format_cpu",
    "format_memory",
    "load_resources",
    "parse_cpu",
    "parse_memory",
    "parse_quantity",
]
