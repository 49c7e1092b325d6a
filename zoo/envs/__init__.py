"""Building environments, and what they may offer beyond Gymnasium's interface."""
