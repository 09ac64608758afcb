"""`mmunkad review`: deciding what `discover`'s boxes are. `decisions.py` stores that, and `server.py` is the page."""
