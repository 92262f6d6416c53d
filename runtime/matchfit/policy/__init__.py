"""What a policy takes and gives, and the two kinds: an ONNX file in process, and a model on a server."""
