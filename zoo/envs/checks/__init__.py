"""The boundary around a user's code."""
