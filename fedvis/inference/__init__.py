"""A model and weights in, scores or activations out. Only `session` imports ONNX Runtime."""
