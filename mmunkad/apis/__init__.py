"""What users call, from Python or through a command."""
