"""The errors that Penult raises on purpose. Each message gives the cause and, where there is one, the remedy."""


class PenultError(Exception):
    """A problem that the user can act on. The command line prints it without a traceback."""


class InputError(PenultError, ValueError):
    """An argument or a file that cannot be used as it is."""
