"""The client for an HFO server, either upstream's or matchfit's."""
