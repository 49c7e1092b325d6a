"""Comparing runs: grouping them, their final scores, statistics and the report."""
