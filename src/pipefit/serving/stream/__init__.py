"""The Kafka worker: images from one topic, detections to another."""
