"""`zoo analyze`: plots the analyses that plugins register, from the counters that runs log."""
