"""What to build for a trial."""

import hashlib
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

# A version, or a URL to install from.
Pin = str


class Config(Struct, frozen=True):
    name: str
    text: str
    folder: str | None = None  # it is read as if it lay here, among the files that it may name
    is_original: bool = False  # so the user's own file in `folder` is read


class Copy(Struct, frozen=True):
    """One environment's install of a package, which its version alone would not tell apart."""

    location: str  # its site-packages
    remark: str | None = None  # such as "toy/core.py edited"


class CondaBuild(Struct, frozen=True, kw_only=True):
    """One file of a conda channel."""

    name: str
    version: str
    build: str
    url: str
    number: int = 0  # a recipe is built again under the next
    sha256: str | None = None
    md5: str | None = None
    depends: tuple[str, ...] = ()
    constrains: tuple[str, ...] = ()
    date: datetime | None = None
    site_packages: str | None = None  # of a Python that keeps them in an unusual place
    archive: str | None = None  # where the user's conda may have kept the file

    @property
    def channel(self) -> str:
        return self.url.rsplit("/", 2)[0]

    @property
    def edition(self) -> tuple[str, str, str]:
        """Equal for one build from two mirrors."""
        return self.version, self.build, self.channel.rpartition("/")[2]

    @property
    def spec(self) -> str:
        return f"{self.name}={self.version}={self.build}"


CondaBuilds = dict[str, CondaBuild]  # by name


class Setup(Struct, frozen=True, kw_only=True):
    """An environment, in the order it is made: a base, less `removed`, plus `held`, resolved."""

    python: str | None = None  # an interpreter on this machine, if not the user's
    image: str | None = None
    conda: CondaBuilds = {}  # a prefix of just these takes the interpreter's place
    # own: the interpreter's packages. rebuilt: the user's, installed anew. none: no packages.
    base: Literal["own", "rebuilt", "none"] = "own"
    removed: tuple[str, ...] = ()
    held: dict[str, Pin] = {}  # installed as they are, without their dependencies
    lender: str | None = None  # an interpreter whose packages serve in place of downloads
    copies: dict[str, Copy] = {}  # of `held`, those that must be the base's or the lender's own
    published: tuple[str, ...] = ()  # an installed copy serves for these only if its files match
    loose: dict[str, str | None] = {}  # in site-packages and no package's, by path; None hides
    edits: dict[str, str | None] = {}  # new texts of files in site-packages; None removes one
    lenient: bool = False  # pass over a held package that cannot be installed
    pins: dict[str, Pin] = {}  # installed whatever other packages demand
    strict: bool = False  # `pins` must suit each other and `requirements`, or it is untestable
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    as_of: datetime | None = None  # what `pins` and `requirements` need is chosen as it was then
    kept: tuple[str, ...] = ()  # `as_of` leaves these as they are, and their requirements hold
    variables: dict[str, str | None] = {}  # None unsets
    limits: dict[str, int] = {}
    config: Config | None = None
    traced: tuple[str, ...] = ()  # top-level modules, of which the Outcome tells what ran

    @property
    def build_key(self) -> str:
        return digest(
            msgspec.structs.replace(self, variables={}, limits={}, config=None, traced=())
        )


def conda_key(builds: CondaBuilds) -> str:
    """A local channel may hold other files under the same names tomorrow."""
    return digest({name: (b.edition, b.sha256 or b.md5) for name, b in builds.items()})


def is_url(pin: Pin) -> bool:
    return "://" in pin


def as_requirement(name: str, pin: Pin) -> str:
    return f"{name} @ {pin}" if is_url(pin) else f"{name}=={pin}"


def exactly(version: str) -> Pin:
    """A pin for `===`, since `==1.5` also takes `1.5+corp`, and even prefers it."""
    return version if "+" in version else f"={version}"


def digest(*values: object) -> str:
    canonical = ascii(msgspec.to_builtins(values, order="sorted"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]
