"""What a series of scalars means."""

from .roles import assign_roles, role_from_name

__all__ = ["assign_roles", "role_from_name"]
