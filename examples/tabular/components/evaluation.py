"""What Evaluator asks of a model: a least accuracy, and no less than the last blessed model's."""

import tensorflow_model_analysis as tfma

from .preprocessing import CLASS_ID

MIN_ACCURACY = 0.6


def eval_config() -> tfma.EvalConfig:
    threshold = tfma.MetricThreshold(
        value_threshold={"lower_bound": {"value": MIN_ACCURACY}},
        change_threshold={"direction": "HIGHER_IS_BETTER", "absolute": {"value": -1e-10}},
    )
    model = tfma.ModelSpec(
        signature_name="serving_default",
        preprocessing_function_names=["transform_features"],
        label_key=CLASS_ID,
        prediction_key="probabilities",
    )
    accuracy = tfma.MetricConfig(class_name="SparseCategoricalAccuracy", threshold=threshold)
    return tfma.EvalConfig(model_specs=[model], metrics_specs=[tfma.MetricsSpec(metrics=[accuracy])])
