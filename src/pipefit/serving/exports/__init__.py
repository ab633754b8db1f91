"""Writes what KServe and Triton need to serve a pushed model."""
