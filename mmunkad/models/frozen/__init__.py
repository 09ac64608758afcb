"""The detector on a frozen vision transformer, whose features are computed once an image."""
