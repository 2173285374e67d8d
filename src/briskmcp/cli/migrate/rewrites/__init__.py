"""One kind of change in each file. Each has `rewrite(project, source)`, which collects edits and notes for a file."""
