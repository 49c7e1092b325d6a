"""Policies: what they are, how they are saved and found, and how they are scored."""
