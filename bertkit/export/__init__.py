"""Writes and opens the formats of a trained model: model/, SavedModel, ONNX and LiteRT."""
