"""Turns torch's operators into the nodes of a graph."""
