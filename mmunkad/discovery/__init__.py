"""`mmunkad discover`: the objects that a data set's labels missed, in groups. Start at `discover.py`."""
