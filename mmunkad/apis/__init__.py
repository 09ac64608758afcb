"""The inferencer and the model zoo."""
