"""The forms of a trained model, and opening them: model/, a SavedModel, ONNX and LiteRT."""
