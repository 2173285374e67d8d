"""Lines on pipes: this process's standard streams, and child processes."""
