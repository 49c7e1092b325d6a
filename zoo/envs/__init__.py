"""Builds, checks, wraps and vectorises environments."""
