"""Saves, finds, loads and evaluates policies."""
