"""Matching, protocols and the metric."""
