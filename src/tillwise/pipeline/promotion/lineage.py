"""The line of versions that have carried on from the champion, whose last a resumed run starts from."""

from functools import cached_property

from tillwise.models.kinds import spec_of
from tillwise.models.stored import read_manifest
from tillwise.settings import pick
from tillwise.tracking.registry import Registry, Version
from tillwise.tracking.runs import Run

PARENT = "resumed_from"  # a run's tag: the number of the version that it started from, or null
_CROWNINGS = ("promote", "override", "move", "rollback")


class Lineage:
    """The versions that descend from the champion, as the registry stands."""

    def __init__(self, registry: Registry, champion: Version) -> None:
        self.registry, self.champion = registry, champion
        self.later = [version for version in registry.versions() if version.number > champion.number]

    @cached_property
    def lines(self) -> dict[int, list[Version]]:
        """For the champion and each of its descendants, the versions after the champion that lead to it."""
        lines: dict[int, list[Version]] = {self.champion.number: []}
        for version in self.later:
            if (parent := self._parent(version)) is not None and parent in lines:
                lines[version.number] = [*lines[parent], version]
        return lines

    @cached_property
    def faults(self) -> dict[int, str]:
        """The versions that nothing may carry on from, each with why."""
        faults = {version.number: "failed the gate" for version in self.later if not version.passed}
        for event in self.registry.events():
            if event.action == "reject":
                faults[event.version] = "was rejected"
            elif event.action in _CROWNINGS:
                # It served, and a person went back to before it, which undid the versions in between too.
                faults |= {each.number: "was rolled back" for each in self.lines.get(event.version, [])}
        return faults

    @property
    def tip(self) -> int:
        """The newest version with no fault in its line, which is the champion if there is no other."""
        return max(number for number in self.lines if not self.fault(number))

    def fault(self, number: int) -> str:
        """Name the first version with a fault from the champion to this one, if there is any."""
        spoilt = (each.number for each in self.lines.get(number, []) if each.number in self.faults)
        return next((f"version {first} {self.faults[first]}" for first in spoilt), "")

    def holds(self, number: int) -> list[str]:
        """Pass on the first warning in a line, since each version has all the rows of those before it."""
        held = [version for version in self.lines.get(number, []) if version.held]
        return [f"It carries on from version {each.number}, which is held. {each.held}" for each in held[:1]]

    def _parent(self, version: Version) -> int | None:
        tags = Run.get(version.run_id).tags
        # A run of 0.1.0 has no such tag. If it resumed, it started from its champion.
        number = tags.get(PARENT, tags.get("champion", ""))
        return int(number) if number.isdecimal() and (PARENT in tags or self._resumed(version)) else None

    def _resumed(self, version: Version) -> bool:
        with self.registry.files(version.number) as folder:
            manifest = read_manifest(folder)
        return pick(spec_of(manifest.kind).data_settings, manifest.settings).resumes


def why_stale(registry: Registry, version: Version) -> str:
    """Say why an approval comes too late. A version that carries on from the champion loses nothing."""
    champion = registry.champion()
    if champion and version.number in (lineage := Lineage(registry, champion)).lines:
        earlier = lineage.lines[version.number][:-1]
        if earlier and (fault := lineage.fault(earlier[-1].number)):
            return f"it carries on from version {earlier[-1].number}, and {fault}"
        return ""
    if (number := champion.number if champion else None) != version.judged_against:
        now = f"the champion is {number}" if number else "there is no champion"
        return f"it was compared with version {version.judged_against}, and {now}"
    return ""
