"""A Service as an ASGI app."""
