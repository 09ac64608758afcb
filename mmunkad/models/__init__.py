"""The detector, its heads and the rejection rules."""
