"""What the schema should demand of detection data. Copy an inferred schema to pipeline/schema.pbtxt to keep it."""

from tensorflow_metadata.proto.v0 import schema_pb2

from pipefit.detection.convention import BOX_KEYS, CLASS_TEXT, ENCODED, OBJECT_PREFIX


def adjust_schema(schema: schema_pb2.Schema) -> None:
    """Drops what is true of one batch of images only, such as the list of their file names."""
    for feature in schema.feature:
        if feature.name != CLASS_TEXT:  # An unknown class is a real anomaly.
            feature.ClearField("domain_info")
        if feature.name.startswith(OBJECT_PREFIX):  # An image may hold any number of objects, or none.
            feature.ClearField("shape_type")
        if feature.name != ENCODED and not feature.HasField("shape"):
            feature.ClearField("presence")
        if feature.name in BOX_KEYS:
            feature.float_domain.MergeFrom(schema_pb2.FloatDomain(min=0, max=1, disallow_nan=True))
    classes = [domain for domain in schema.string_domain if domain.name == CLASS_TEXT]
    del schema.string_domain[:]
    schema.string_domain.extend(classes)
