"""Turns labelImg/Pascal VOC, COCO and YOLO folders into TFRecords."""

from pipefit.detection.convert.conversion import convert, is_annotation_folder
from pipefit.detection.convert.report import ConversionReport

__all__ = ["ConversionReport", "convert", "is_annotation_folder"]
