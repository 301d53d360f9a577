"""A checkpoint's policy without a simulator, and its export to ONNX."""
