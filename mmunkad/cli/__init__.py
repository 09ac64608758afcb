"""The commands: parsing their options and printing their results."""
