"""The one place that reads what other servers send.

It forgives what is beyond doubt, leaves out the smallest part that cannot be read, and says so. What it gives fits the
specification's schema, so nothing further up checks again. Members that the specification does not know are kept.
"""
