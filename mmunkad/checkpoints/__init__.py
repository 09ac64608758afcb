"""Models on disk: the file of one stage, the run directory, and the zoo."""
