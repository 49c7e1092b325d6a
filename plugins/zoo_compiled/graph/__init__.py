"""A recording's arithmetic as a graph, and the passes that turn it into a program."""
