"""What can be set about Key-Door-Treasure."""

from stat import S_ISREG

from pydantic import Field, ValidationInfo, field_validator

import zoo
from zoo.commands import user_path
from zoo_keydoor import maps
from zoo_keydoor.rules import Map

LARGEST_FILE = 2**16  # bytes


class KeyDoorSettings(zoo.Settings):
    map: str = "classic"
    """classic, vault or halls, a text file, or a map's text. Runs record a file's text."""
    apples: bool = False
    """Whether the cells marked `a` hold apples, which lure away from the key."""
    horizon: zoo.Count = Field(0, ge=0, validate_default=True)
    """The step that terminates an episode, or 0 for the map's own: 50, or 70 and 80 if harder."""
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
    def _read(cls, given: str) -> str:
        if given.casefold() in maps.BUILT_IN:
            return given.casefold()
        if "\n" not in given:
            path = user_path(given)
            try:
                if not S_ISREG((facts := path.stat()).st_mode) or facts.st_size > LARGEST_FILE:
                    raise ValueError("that is no small text file")
                given = path.read_text(encoding="utf-8-sig")
            except OSError as error:
                names = ", ".join(maps.BUILT_IN)
                raise ValueError(f"give {names} or a file ({error.strerror})") from error
            except UnicodeDecodeError as error:
                raise ValueError("that file is not UTF-8 text, so save it as UTF-8") from error
        maps.parse(given, True)
        return maps.tidy(given)

    @field_validator("horizon")
    @classmethod
    def _long_enough(cls, horizon: int, info: ValidationInfo) -> int:
        if "map" in info.data:
            own, text = _lookup(info.data["map"])
            if (needed := maps.parse(text, False)[1]) > (allowed := horizon or own):
                raise ValueError(
                    f"the treasure is {needed} steps away, and this allows {allowed}. Add --set "
                    f"env.horizon={needed}, or more"
                )
        return horizon

    def layout(self) -> tuple[Map, int]:
        """The map, and the steps that an episode may take."""
        own, text = _lookup(self.map)
        return maps.parse(text, self.apples)[0], self.horizon or own


def _lookup(name_or_text: str) -> tuple[int, str]:
    return maps.BUILT_IN.get(name_or_text, (maps.HORIZON, name_or_text))
