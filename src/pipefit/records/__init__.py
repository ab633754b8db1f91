"""Finds, reads, splits and writes TFRecord files, without TensorFlow."""

from pipefit.records.example import Example
from pipefit.records.sources import input_files
from pipefit.records.tfrecord import RecordWriter, read_records

__all__ = ["Example", "RecordWriter", "input_files", "read_records"]
