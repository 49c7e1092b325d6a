"""Finds what a recorded function reads from Python, and checks that before each replay."""
