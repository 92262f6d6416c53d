"""Gymnasium's spaces as the named tensors of an exported agent."""
