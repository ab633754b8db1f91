"""Importing this loads Beam without its optional connectors, which take half of its start-up time and memory."""

from pipefit.steps.light_imports import hidden

CLOUD = ("apache_beam.io.gcp.bigquery", "apache_beam.io.gcp.gcsfilesystem", "apitools", "google.auth", "google.cloud")

with hidden(*CLOUD, "boto3", "bson", "hdfs", "IPython", "pandas", "pyarrow", "pymongo"):
    import apache_beam  # noqa: F401
