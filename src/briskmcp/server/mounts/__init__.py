"""Other Handlers as parts of a server: mounted servers, and tools that are computed for each request."""
