"""What can go wrong with a run."""

from ..common.errors import InputError as InputError
from ..common.errors import PenultError


class RunNotFoundError(PenultError, FileNotFoundError):
    """Nothing at the address is a run."""


class NotARunError(InputError):
    """The file at the address does not start as a run does."""


class DamagedRunError(PenultError):
    """Stored content is missing, or differs from what the manifest records."""


class RunBusyError(PenultError):
    """Another writer holds the run."""


class ConflictError(PenultError):
    """A write contradicts what the run already holds."""


class StorageError(PenultError):
    """The disk or the server refused a read or a write."""
