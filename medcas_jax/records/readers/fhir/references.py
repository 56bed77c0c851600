"""References from one resource to another, in each of their forms."""

from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from medcas_jax.records.readers.fhir.resources import (
    Coded,
    Contained,
    Encounter,
    Identifier,
    Medication,
    Patient,
    Reference,
)

type Named = Patient | Encounter | Coded | Medication


def target(reference: Reference, kind: str) -> str:
    """The id that a reference to a type of resource names, or else its `system|value`; empty if neither.

    It may be `Patient/7`, a full URL, either with `/_history/2`, `urn:uuid:7`, `Patient?identifier=...`,
    or only an identifier.
    """
    text = reference.reference
    if not text:
        return _key(reference.identifier) if reference.identifier.value else ""
    path, is_search, search = text.partition("?identifier=")
    if is_search:
        key = unquote(search) if path.rpartition("/")[2] == kind else ""
        return key if "|" in key or not key else f"|{key}"
    *before, last = path.removeprefix("urn:uuid:").partition("/_history/")[0].rsplit("/", 2)
    return last if not before or before[-1] == kind else ""


def names_of(resource: Named) -> Iterator[str]:
    """Every `target` that stands for a resource."""
    if resource.id:
        yield resource.id
    for identifier in resource.identifier:
        if identifier.value:
            yield from {_key(identifier), f"|{identifier.value}"}


def contained(inside: Iterable[Contained], reference: Reference) -> Contained | None:
    return next((one for one in inside if reference.reference == f"#{one.id}"), None)


class Directory:
    """The resources of one type, by their names. An identifier that several share names none."""

    def __init__(self, kind: str, resources: Iterable[Named]) -> None:
        self._kind = kind
        self._ids: dict[str, str | None] = {}
        for resource in resources:
            for name in names_of(resource):
                self._ids[name] = resource.id if self._ids.get(name, resource.id) == resource.id else None

    def find(self, reference: Reference) -> str | None:
        """The id of the resource that is meant, if the export has it."""
        return self.id_of(target(reference, self._kind))

    def id_of(self, name: str) -> str | None:
        return self._ids.get(name)

    def redirected(self, successors: dict[str, str]) -> Directory:
        """The directory in which each of these ids stands for its last successor."""

        def last(one: str) -> str:
            seen = set()
            while one in successors and one not in seen:
                seen.add(one)
                one = successors[one]
            return one

        other = Directory(self._kind, ())
        other._ids = {name: one and last(one) for name, one in self._ids.items()}
        return other


def _key(identifier: Identifier) -> str:
    return f"{identifier.system}|{identifier.value}"
