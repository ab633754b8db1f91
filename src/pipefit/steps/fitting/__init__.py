"""What a `run_fn` trains with: the loop, its batches and checkpoints, and pretrained backbones."""

from pipefit.steps.fitting.loop import fit, prepare_to_fit

__all__ = ["fit", "prepare_to_fit"]
