"""Make, check and copy runs."""
