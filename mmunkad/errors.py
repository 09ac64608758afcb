"""The one error type that the command line prints without a traceback."""


class UserError(Exception):
    """A problem that the user can fix. The message names the file, the item and the fix."""
