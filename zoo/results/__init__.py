"""Reads finished runs: records, final scores, statistics, plots and analyses."""
