"""Show one run or many."""
