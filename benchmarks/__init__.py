"""Stock TFX and pipefit, side by side. docs/performance.md has the method."""
