"""The wiring. Functions are named by path, so that only the step that runs one imports it."""

import shlex

from tfx.orchestration.pipeline import Pipeline
from tfx.proto.pusher_pb2 import PushDestination
from tfx.proto.trainer_pb2 import TrainArgs

from pipefit.presets import name_or_folder
from pipefit.steps import components as steps
from pipeline.configs import Settings


def create_pipeline(settings: Settings) -> Pipeline:
    example_gen = steps.ImportExampleGen(input_base=settings.data)
    examples = example_gen.outputs["examples"]
    statistics_gen = steps.StatisticsGen(examples=examples)
    statistics = statistics_gen.outputs["statistics"]
    schema_gen = steps.SchemaGen(
        statistics=statistics, schema_file=settings.schema, adjust_fn="components.data_checks.adjust_schema"
    )
    validator = steps.ExampleValidator(statistics=statistics, schema=schema_gen.outputs["schema"], examples=examples)
    transform = steps.Transform(
        examples=examples,
        schema=schema_gen.outputs["schema"],
        preprocessing_fn="components.preprocessing.preprocessing_fn",
    )
    preset, weights_folder = name_or_folder(settings.chosen_backbone)
    training = {name: getattr(settings, name) for name in ("image_size", "batch_size", "learning_rate", "seed")}
    trainer = steps.Trainer(
        examples=examples,
        transform_graph=transform.outputs["transform_graph"],
        run_fn="components.training.run_fn",
        train_args=TrainArgs(num_steps=settings.train_steps),
        base_model_dir=weights_folder,
        custom_config={"backbone": preset, **training},
    )
    trainer.add_upstream_node(validator)  # Bad data stops the run before training starts.
    baseline = steps.last_blessed_model()
    evaluator = steps.Evaluator(
        examples=examples,
        model=trainer.outputs["model"],
        baseline_model=baseline.outputs["model"],
        evaluate_fn="components.evaluation.evaluate",
        metric="map50",
        threshold=settings.min_map50,
    )
    serving_dir = settings.serving_dir or f"{settings.output.rstrip('/')}/serving"
    pusher = steps.Pusher(
        model=trainer.outputs["model"],
        model_blessing=evaluator.outputs["blessing"],
        push_destination=PushDestination(filesystem={"base_directory": serving_dir}),
    )
    return Pipeline(
        pipeline_name=settings.pipeline_name,
        pipeline_root=settings.output,
        components=[
            example_gen,
            statistics_gen,
            schema_gen,
            validator,
            transform,
            trainer,
            baseline,
            evaluator,
            pusher,
        ],
        enable_cache=settings.cache,
        beam_pipeline_args=shlex.split(settings.beam_args),
    )
