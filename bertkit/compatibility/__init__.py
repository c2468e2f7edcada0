"""What keeps programs for earlier releases working. Nothing else in bertkit uses it."""
