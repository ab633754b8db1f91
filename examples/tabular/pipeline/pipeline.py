"""The template's wiring, with TFX's own Transform, Trainer and Evaluator."""

import shlex

from tfx import v1 as tfx

from components import evaluation
from pipefit.steps import components as steps
from pipeline.configs import Settings


def create_pipeline(settings: Settings) -> tfx.dsl.Pipeline:
    example_gen = steps.ImportExampleGen(input_base=settings.data)
    examples = example_gen.outputs["examples"]
    statistics_gen = steps.StatisticsGen(examples=examples)
    statistics = statistics_gen.outputs["statistics"]
    schema_gen = steps.SchemaGen(
        statistics=statistics, schema_file=settings.schema, adjust_fn="components.data_checks.adjust_schema"
    )
    validator = steps.ExampleValidator(statistics=statistics, schema=schema_gen.outputs["schema"])
    transform = tfx.components.Transform(
        examples=examples,
        schema=schema_gen.outputs["schema"],
        preprocessing_fn="components.preprocessing.preprocessing_fn",
        disable_statistics=True,
    )
    trainer = tfx.components.Trainer(
        examples=transform.outputs["transformed_examples"],
        transform_graph=transform.outputs["transform_graph"],
        run_fn="components.training.run_fn",
        train_args=tfx.proto.TrainArgs(num_steps=settings.train_steps),
        custom_config={name: getattr(settings, name) for name in ("batch_size", "learning_rate", "seed")},
    )
    trainer.add_upstream_node(validator)  # Bad data stops the run before training starts.
    baseline = steps.last_blessed_model()
    evaluator = tfx.components.Evaluator(
        examples=examples,
        model=trainer.outputs["model"],
        baseline_model=baseline.outputs["model"],
        eval_config=evaluation.eval_config(),
    )
    serving_dir = settings.serving_dir or f"{settings.output.rstrip('/')}/serving"
    pusher = steps.Pusher(
        model=trainer.outputs["model"],
        model_blessing=evaluator.outputs["blessing"],
        push_destination=tfx.proto.PushDestination(filesystem={"base_directory": serving_dir}),
    )
    nodes = [example_gen, statistics_gen, schema_gen, validator, transform, trainer, baseline, evaluator, pusher]
    return tfx.dsl.Pipeline(
        pipeline_name=settings.pipeline_name,
        pipeline_root=settings.output,
        components=nodes,
        enable_cache=settings.cache,
        beam_pipeline_args=shlex.split(settings.beam_args),
    )
