"""The viewer: its page, the report that holds it with its data, and its place in a notebook."""
