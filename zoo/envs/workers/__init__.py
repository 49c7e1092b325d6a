"""Processes that step copies of an env."""
