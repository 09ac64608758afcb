"""Teaching a finished model new classes from a few boxes. The trained weights stay as they are."""
