"""The command line: a thin layer over the Python functions, which it imports only when needed."""
