"""Measures `pipefit serve` beside BentoML, and under more load than its memory holds."""
