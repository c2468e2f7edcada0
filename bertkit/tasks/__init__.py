"""The tasks. Each is a module here, or a package with a task.py, and no list names them."""
