"""The experiments of three papers: for each, what is trained, and what is read from the runs."""
