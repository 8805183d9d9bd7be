"""The errors that Penult raises on purpose. Each message gives the cause and, where there is one, the remedy."""


class PenultError(Exception):
    """A problem that the user can act on. The command line prints it without a traceback."""


class InputError(PenultError, ValueError):
    """An argument or a file that cannot be used as it is."""


class RunNotFoundError(PenultError, FileNotFoundError):
    """Nothing at the address is a run."""


class DamagedRunError(PenultError):
    """Stored content is missing, or differs from what the manifest records."""


class RunBusyError(PenultError):
    """Another writer holds the run."""


class ConflictError(PenultError):
    """A write contradicts what the run already holds."""


class StorageError(PenultError):
    """The disk or the server refused a read or a write."""
