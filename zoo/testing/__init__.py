"""The conformance kit behind `zoo check`, for a plugin's own tests."""

from zoo.testing.kit import check

__all__ = ["check"]
