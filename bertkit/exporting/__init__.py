"""`bertkit export`: files for ONNX Runtime and LiteRT, which need no TensorFlow."""
