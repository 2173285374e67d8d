"""One process's part of a served Handler: all that its layers and edges stand on."""
