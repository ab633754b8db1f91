"""The conditions under which several threads can call one concrete function and get deterministic results."""

import tensorflow as tf
from tensorflow.python.eager import context

# TensorFlow marks these as stateful, but they modify nothing. The bodies of the last four are checked separately.
READ_ONLY_OPS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "Assert"}
    | {"StatefulPartitionedCall", "If", "Case", "While"}
)


def disable_memory_optimizer() -> None:
    """Disables Grappler's memory optimizer for the functions that the current thread traces or calls.

    When a graph's estimated peak exceeds 80% of the CPU device's nominal 256 MiB, that pass rewrites AddN into
    AssignAdd operations on a TemporaryVariable. The variable is named after the node, and all eager calls share one
    step container, so concurrent calls fail with AlreadyExistsError. The additions also run in no fixed order.
    `tf.config.optimizer` has no option for this pass.
    """
    options = context.context().function_call_options
    config = tf.compat.v1.ConfigProto.FromString(options.config_proto_serialized)
    config.graph_options.rewrite_options.memory_optimization = "NO_MEM_OPT"
    options.config_proto_serialized = config


def find_stateful_ops(graph: tf.Graph) -> list[str]:
    """Returns the op types in `graph` and its nested functions whose results depend on the order of calls."""
    graph_def = graph.as_graph_def()
    functions = graph_def.library.function
    op_types = {node.op for nodes in (graph_def.node, *(function.node_def for function in functions)) for node in nodes}
    op_types -= READ_ONLY_OPS | {function.signature.name for function in functions}
    return sorted(op_type for op_type in op_types if graph.op_def_for_type(op_type).is_stateful)
