"""A retry that reached one worker for a call that another holds: carried there and back through the store."""
