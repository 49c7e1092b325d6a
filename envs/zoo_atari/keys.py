"""Maps keyboard keys to joystick actions."""

from collections.abc import Sequence

CONTROLS = "arrows or WASD move, space fires"
UP_DOWN = {"up": "up", "w": "up", "down": "down", "s": "down"}
SIDEWAYS = {"right": "right", "d": "right", "left": "left", "a": "left"}
FIRE = {"space": "fire"}
# Pong's paddle goes up when the stick goes right.
PONG_MOVES = {"up": "right", "down": "left"}
ARROWS = {"up": "↑", "right": "→", "left": "←", "down": "↓"}
ARROWS |= {"upright": "↗", "upleft": "↖", "downright": "↘", "downleft": "↙"}


def label(name: str) -> str:
    """Return an ALE action name in a form that is short enough for the window."""
    move, fire, _ = name.partition("fire")
    return f"{ARROWS.get(move, move)} {fire}".strip()


def action_for(keys: Sequence[str], names: Sequence[str]) -> int:
    """Return the action that matches the most pressed keys and adds no other input."""
    vertical, sideways, fire = (
        next((table[key] for key in keys if key in table), "")
        for table in (UP_DOWN, SIDEWAYS, FIRE)
    )
    moves = [vertical + sideways, sideways, vertical]
    wanted = [move + button for move in moves if move for button in (fire, "")] + [fire]
    return next((names.index(name) for name in wanted if name in names), 0)
