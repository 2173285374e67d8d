"""What a function returns, as JSON data and content blocks."""
