"""Sends a run to experiment trackers, each of which lives in a process of its own."""
