"""What a server offers, as a file to keep, and what a change to it means for callers."""
