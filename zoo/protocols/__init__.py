"""The interfaces that plugins implement and receive."""
