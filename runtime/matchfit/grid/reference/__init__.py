"""The bridge to MiniGrid's reference implementation, which generates layouts and steps unsupported episodes."""
