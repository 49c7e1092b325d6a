"""PettingZoo games: one driver, the players' roles, and the seats of opponents."""
