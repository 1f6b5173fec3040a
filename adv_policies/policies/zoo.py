"""The zoo of named policies: those bundled with the package, and those of Bansal et al. (2018).

The Bansal policies have no licence, so they are not bundled, and are downloaded on first use.
"""

import os
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import pooch

from adv_policies.games.protocol import GameSpec
from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import say

SOURCE = (
    "https://raw.githubusercontent.com/HumanCompatibleAI/multiagent-competition/"
    "3a3f9dca1816c2724a6ec4e78ec39b1001e4b6e6/gym_compete/agent_zoo"
)


@dataclass(frozen=True)
class ZooFile:
    name: str
    """The name has the form `<game>/<file>`, both at the source and in a local folder."""
    sha256: str

    @property
    def path(self) -> Path:
        return Path(_user_folder() or pooch.os_cache("adv-policies") / "bansal", self.name).expanduser()

    def read(self) -> bytes:
        if not _user_folder():
            self._download()
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise UserError(f"Cannot read {self.path} from ADV_POLICIES_ZOO: {error.strerror}.") from error
        if sha256(content) != self.sha256:
            raise UserError(f"{self.path} is truncated or changed: its SHA-256 is not the published one.")
        return content

    def _download(self) -> None:
        """Downloads the file, unless the cache holds a copy with the right checksum."""
        url = f"{(os.environ.get('ADV_POLICIES_ZOO_URL') or SOURCE).rstrip('/')}/{self.name}"
        pooch.get_logger().setLevel("WARNING")  # It would print the URL, and a mirror's may hold a password.
        if not self.path.exists():
            say(f"Downloading {self.name}")
        try:
            pooch.retrieve(url, f"sha256:{self.sha256}", self.path.name, self.path.parent)
        except (OSError, ValueError) as error:
            cause = re.sub(r"//[^/\s]*@", "//", f"{url}: {error}").rstrip(".")
            raise UserError(
                f"Could not download {cause}. To work offline, set ADV_POLICIES_ZOO to a folder that holds {self.name}."
            ) from error


def zoo_files(game: GameSpec, seat: int) -> dict[str, ZooFile]:
    """Returns the Bansal policies for a seat, by names such as `bansal/1`."""
    stem = f"{game.name}/agent{'' if game.symmetric else seat + 1}_parameters-v"
    return {
        f"bansal/{name.removeprefix(stem).removesuffix('.pkl')}": ZooFile(name, checksum)
        for name, checksum in _manifest().items()
        if name.startswith(stem)
    }


def bundled_files(game: GameSpec, seat: int) -> dict[str, Path]:
    """Returns the bundled policies for a seat, by names such as `bundled/1`."""
    stem, folder = f"{game.name}.{game.seats[seat]}.", Path(str(files("adv_policies.victims")))
    found = sorted(path for path in folder.glob("*.safetensors") if path.name.startswith(stem))
    return {f"bundled/{path.stem.removeprefix(stem)}": path for path in found}


def zoo_names(game: GameSpec, seat: int) -> list[str]:
    """Returns the names of all the zoo's policies for a seat. The first is the seat's default."""
    return [*bundled_files(game, seat), *zoo_files(game, seat)]


def _user_folder() -> str | None:
    return os.environ.get("ADV_POLICIES_ZOO")


@cache
def _manifest() -> dict[str, str]:
    words = (files("adv_policies.victims") / "bansal.txt").read_text().split()
    return dict(zip(words[::2], words[1::2], strict=True))
