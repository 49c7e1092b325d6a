"""What zoo shows: the window, recordings and learning curves."""
