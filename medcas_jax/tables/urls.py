"""The URLs of databases: what each names, and how it may be shown and saved without its password."""

import dataclasses
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from medcas_jax.errors import UserError

POSTGRESQL, SQLITE, DUCKDB = "postgresql", "sqlite", "duckdb"

_ENGINES = {"postgresql": POSTGRESQL, "postgres": POSTGRESQL, "sqlite": SQLITE, "duckdb": DUCKDB}
_URL = re.compile(r"\s*(?:jdbc:)?(?P<scheme>[a-z]\w+)(?:\+\w+)?://(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
# A password reaches to the last @, since people leave its @, / and # unescaped.
_SERVER = re.compile(
    r"(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?"
    r"(?P<place>(?:(?:\[[^]]*\]|[^:/,@]*)(?::\d*)?(?:,|(?=/|$)))+(?:/[^/@]*)?)",
    re.DOTALL,
)
_SECRET = re.compile(r"password|secret|scram_", re.IGNORECASE)
MALFORMED = (
    "--data is not a URL like postgresql://USER@HOST:5432/DATABASE?sslmode=require. "
    "Percent-encode the ? and & of a password, or give it in PGPASSWORD."
)


@dataclasses.dataclass(frozen=True)
class Url:
    """Where a database is.

    Attributes:
        engine: `POSTGRESQL`, `SQLITE` or `DUCKDB`.
        place: The absolute path of a file, or a server's `user@host:port/database`.
        settings: The query's `name=value` pairs that are no secret.
        secrets: The others, and the password, by name.
    """

    engine: str
    place: str
    settings: tuple[str, ...] = ()
    secrets: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"{self.engine}://{self.place}"

    @property
    def file(self) -> Path | None:
        return None if self.engine == POSTGRESQL else Path(self.place)

    @property
    def to_save(self) -> str:
        """All but the secrets, in a form that means the same from any folder."""
        return f"{self.engine}:///{self.place}" if self.file else self._with(*self.settings)

    @property
    def to_connect(self) -> str:
        secrets = (f"{name}={quote(value, safe='')}" for name, value in self.secrets.items())
        return self._with(*self.settings, *secrets)

    def _with(self, *pairs: str) -> str:
        return f"{self}?{'&'.join(pairs)}" if pairs else str(self)


def is_url(data: Any) -> bool:
    return isinstance(data, str) and bool(_URL.fullmatch(data))


def parse(text: str) -> Url:
    """Raises `UserError`, which quotes nothing of the URL, if it is not one of a database that we read."""
    match = _URL.fullmatch(text)
    engine = match and _ENGINES.get(match["scheme"].lower())
    if not match or not engine:
        raise UserError("--data is a URL that cannot be read. Give postgresql://, sqlite:// or duckdb://.")
    if engine != POSTGRESQL:
        return Url(engine, str(_file(match["rest"])))
    address, *query = re.split(r"\?(?=\w+=)", match["rest"], maxsplit=1)
    pairs = [pair.partition("=") for pair in "".join(query).split("&") if pair]
    server = _SERVER.fullmatch(address)
    if not server or not all(equals for _, equals, _ in pairs):
        raise UserError(MALFORMED)
    secrets = {"password": server["password"]} if server["password"] else {}
    secrets |= {name: value for name, _, value in pairs if _SECRET.search(unquote(name))}
    user = quote(unquote(server["user"]), safe="") + "@" if server["user"] else ""
    settings = tuple("".join(pair) for pair in pairs if pair[0] not in secrets)
    return Url(
        engine, user + server["place"], settings, {name: unquote(one) for name, one in secrets.items()}
    )


def _file(rest: str) -> Path:
    """After three slashes a path is relative to SQLAlchemy, and absolute to other programs."""
    paths = [Path(one).expanduser().absolute() for one in (rest.removeprefix("/"), rest)]
    return next((path for path in paths if path.is_file()), paths[-1])
