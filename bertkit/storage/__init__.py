"""The output folder: which files are ours, replacing them safely, and migrating old formats."""
