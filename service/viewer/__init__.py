"""The viewer: its data, its page, and the report that holds both."""
