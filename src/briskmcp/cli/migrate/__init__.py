"""Moving a project from the official SDK or FastMCP to briskmcp.

`plan.py` has the steps. `project.py` works out what a name stands for, `rewrites/` has one file for each kind of
change, and `leftovers.py` checks the outcome against briskmcp's own classes.
"""
