"""Readers into one record type, and their MMEngine adapters."""
