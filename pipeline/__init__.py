"""The pipeline: its settings, its wiring, and what each step needs."""
