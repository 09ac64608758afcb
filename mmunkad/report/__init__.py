"""A model's results for a practitioner: a table by class, and a page with its curves and worst mistakes."""
