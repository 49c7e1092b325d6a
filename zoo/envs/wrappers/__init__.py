"""What goes around a batch, and the wrappers that users name."""
