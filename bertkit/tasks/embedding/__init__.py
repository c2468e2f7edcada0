"""One vector for each text."""
