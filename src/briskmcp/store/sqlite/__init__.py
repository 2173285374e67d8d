"""The store on SQLite: one file for the workers of a machine, or no file at all."""
