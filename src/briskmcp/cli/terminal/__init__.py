"""Showing and asking in a terminal."""
