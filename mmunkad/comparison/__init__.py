"""`mmunkad compare`: the paper's tables, and a report, for trained runs. Start at `compare.py`."""
