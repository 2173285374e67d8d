import sys

# Elsewhere, test_under_wine.py runs that folder.
collect_ignore = ["test_under_wine.py"] if sys.platform == "win32" else ["inside"]
