"""The client's side: getting tokens, and keeping them."""
