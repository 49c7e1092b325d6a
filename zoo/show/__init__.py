"""What zoo shows: the window, recordings and learning curves."""

import os

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # zoo plays no sound, and servers have none
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # or SDL would swallow SIGTERM
os.environ.setdefault("XDG_RUNTIME_DIR", os.devnull)  # or looking for Wayland prints an error
