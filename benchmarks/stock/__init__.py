"""The same detector on TFX's own components."""
