"""Mid- and high-level actions. Each skill returns one cycle's low-level action, or NO_COMMAND."""
