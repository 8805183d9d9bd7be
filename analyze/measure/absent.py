"""How a metric says that it has no value."""


class Absent(Exception):
    """Raised by a metric that does not apply to a step. The message is the reason, and becomes a note.

    Example:
        >>> raise Absent("no activation is positive")
    """
