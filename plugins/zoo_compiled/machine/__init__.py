"""Machine code, and the threads that run it. Nothing here knows about torch."""
