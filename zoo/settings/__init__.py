"""Settings are validated data."""
