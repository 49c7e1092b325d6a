"""Finds agents, environments and other plugins: the hooks, the registry and the catalog."""
