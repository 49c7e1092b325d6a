"""What becomes a batch: single envs, games and vector envs."""
