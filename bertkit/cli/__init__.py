"""The commands. Only they own the process: its variables, signals, allocator and exit."""
