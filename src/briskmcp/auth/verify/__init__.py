"""The server's side: checking callers' tokens."""
