"""A function that asks: held between rounds, or replayed with its answers and steps."""
