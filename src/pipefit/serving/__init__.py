"""Uses a pushed model."""
