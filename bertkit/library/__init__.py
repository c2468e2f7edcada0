"""`bertkit.train`: a script, with Python's values in place of flags and files."""
