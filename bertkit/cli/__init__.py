"""The commands. Only they may change the environment, signals and allocator, or exit."""
