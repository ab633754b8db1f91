"""Names that the runners give things. `tune`, `plan` and `diagnose` need them too, and work without TFX."""

# The pod that looks at outside files on Kubeflow. It may have an entry in resources.yaml.
DATA_PROBE = "DataProbe"
# The label and the annotation that hold a pod's step id.
STEP_LABEL = "pipefit/step"
IMPORTER = "pipefit.steps.importer.Executor"  # What runs a TFX Importer, which needs no entry either.
CHECKPOINTS = "checkpoints"  # The folder in the pipeline's root that holds those of unfinished training.
ONNX_FILE = "model.onnx"  # The predictor imports it from here, because Triton lacks what pipefit.versions needs.
