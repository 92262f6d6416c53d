"""The REST and metrics endpoints, on aiohttp."""
