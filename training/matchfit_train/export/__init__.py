"""Export to ONNX, of matchfit's networks and of Stable-Baselines3's."""
