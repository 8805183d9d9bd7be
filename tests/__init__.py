"""A regular package, since some installed libraries ship a `tests` of their own that would hide this folder."""
