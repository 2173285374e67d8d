"""Child processes on Windows, which has no process groups, no argument lists, and no pipes that a selector can poll."""
