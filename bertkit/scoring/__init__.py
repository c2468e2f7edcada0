"""Each task's official measure."""
