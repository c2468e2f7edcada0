"""What a script decides about its data, where that is too long for the script."""
