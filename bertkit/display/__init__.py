"""What users see: the log, progress bars, pictures and notebook output."""
