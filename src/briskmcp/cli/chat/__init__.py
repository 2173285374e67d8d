"""The conversation of `briskmcp chat`."""
