"""Subclasses that give the results of their base classes sooner. `model.fast=False` turns them all off."""
