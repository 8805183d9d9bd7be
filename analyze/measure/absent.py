"""How a metric says that it has no value."""


class Absent(Exception):
    """Raised by a metric that does not apply to a step. The message is the reason, and becomes a note.

    Example:
        >>> @register_metric(needs="rows")
        ... def median_negative(step):
        ...     if not (step.rows < 0).any():
        ...         raise Absent("no activation is negative")
        ...     return np.median(step.rows[step.rows < 0])
        >>> metrics("run.zarr", "median_negative").attrs["notes"]
        ['No median_negative: no activation is negative.']
    """
