"""Two-player games: one side as an ordinary env, self-play and tournaments."""
