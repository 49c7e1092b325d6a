"""How agents, environments and the rest are found: hooks, the registry and the catalog."""
