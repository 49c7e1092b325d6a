"""The settings of Key-Door-Treasure."""

from stat import S_ISREG
from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

import zoo
from zoo.commands import user_path
from zoo_keydoor import maps
from zoo_keydoor.rules import Map

MAX_FILE_BYTES = 2**16


class KeyDoorSettings(zoo.Settings):
    map: Literal["classic", "vault", "halls"] | str = "classic"
    """classic, vault or halls, a text file, or a map's text. Runs record a file's text."""
    apples: bool = False
    """Whether the cells marked `a` hold apples, which lure the agent away from the key."""
    horizon: zoo.Count = Field(0, ge=0, validate_default=True)
    """The step that terminates an episode. 0 is the map's default: 50, 70 (vault), 80 (halls)."""
    apple_reward: float = 1.0
    """The reward for each apple."""
    key_reward: float = 1.0
    """The reward for each key."""
    door_reward: float = 2.0
    """The reward for opening a door, which uses up a key."""
    treasure_reward: float = 4.0
    """The reward for a treasure, which ends the episode."""

    @field_validator("map")
    @classmethod
    def _read(cls, value: str) -> str:
        if value.casefold() in maps.BUILT_IN:
            return value.casefold()
        if "\n" not in value:
            path = user_path(value)
            try:
                if not S_ISREG((status := path.stat()).st_mode) or status.st_size > MAX_FILE_BYTES:
                    raise ValueError("it is too large or not a regular file, so give a small one")
                value = path.read_text(encoding="utf-8-sig")
            except OSError as error:
                names = ", ".join(maps.BUILT_IN)
                raise ValueError(f"give {names} or a file ({error.strerror})") from error
            except UnicodeDecodeError as error:
                raise ValueError("that file is not UTF-8 text, so save it as UTF-8") from error
        maps.parse(value, True)
        return maps.tidy(value)

    @field_validator("horizon")
    @classmethod
    def _long_enough(cls, horizon: int, info: ValidationInfo) -> int:
        if "map" in info.data:
            default, text = _lookup(info.data["map"])
            if (needed := maps.parse(text, False)[1]) > (allowed := horizon or default):
                raise ValueError(
                    f"the treasure is {needed} steps away, and this allows {allowed}. Add --set "
                    f"env.horizon={needed}, or more"
                )
        return horizon

    def layout(self) -> tuple[Map, int]:
        """Return the map and the horizon."""
        default, text = _lookup(self.map)
        return maps.parse(text, self.apples)[0], self.horizon or default


def _lookup(name_or_text: str) -> tuple[int, str]:
    return maps.BUILT_IN.get(name_or_text, (maps.HORIZON, name_or_text))
