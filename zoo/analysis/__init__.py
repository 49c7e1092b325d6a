"""The eight analyses of self-imitation, from the counters that runs log."""
