"""Which version serves: admission, approval, promotion and rollback, each kept in the history."""

import getpass
from datetime import UTC, datetime

from tillwise.errors import DamagedError, InputError
from tillwise.pipeline.locks import exclusive
from tillwise.pipeline.promotion.lineage import why_stale
from tillwise.tracking.registry import CHALLENGER, CHAMPION, Event, Registry, Version

AUTOMATIC = "tillwise"


def admit(model: str, number: int, promotion: str) -> tuple[str, bool]:
    """Give a new version its alias. Returns what became of it, and whether it waits for approval."""
    registry = Registry(model)
    with exclusive(model):
        version, champion = registry.version(number), registry.champion()
        if champion and champion.number == number:
            return f"Version {number} is the champion.", False
        if not version.passed:
            return f"Version {number} failed the gate, and has no alias.", False
        if decided := _last_event(registry, number):  # and the step is being repeated
            return (f"Version {number} stays as it is, after the {decided.action} of {decided.when}.", False)
        challenger = registry.aliased(CHALLENGER)
        if version.synthetic and any(other and not other.synthetic for other in (champion, challenger)):
            return (
                f"Version {number} is synthetic, so it leaves the versions trained on your data alone.",
                False,
            )
        if champion is None or (champion.synthetic and not version.synthetic):
            why = f"the first {'real ' if champion else ''}version to pass the gate"
            _crown(registry, version, "promote", AUTOMATIC, why)
            return f"Version {number} is the champion.", False
        if promotion == "auto" and not version.held and champion.number == version.judged_against:
            _crown(registry, version, "promote", AUTOMATIC, "passed the gate with promotion=auto")
            return f"Version {number} is the champion, in place of version {champion.number}.", False
        if challenger is None or challenger.number < number or challenger.synthetic != version.synthetic:
            registry.set_alias(CHALLENGER, number)
        standing = f"Version {number} passed the gate and is the challenger to version {champion.number}."
        return standing, promotion == "approve" or (promotion == "auto" and bool(version.held))


def lapsed(registry: Registry, number: int) -> str | None:
    """Say why an approval of this version can no longer count, or give None if it still can."""
    version = next((each for each in registry.versions() if each.number == number), None)
    if version is None:
        return "it has been deleted"
    if registry.champion_number() == number:
        return "it is already the champion"
    if why := why_stale(registry, version):
        return why
    if event := _last_event(registry, number):
        return f"it was settled on {event.when} by {event.who} ({event.why})"
    return None


def withdraw(model: str, number: int) -> str | None:
    """Withdraw the request to approve a version, if it has lapsed, and say so."""
    registry = Registry(model)
    with exclusive(model):
        if not (why := lapsed(registry, number)):
            return None
        if not _last_event(registry, number):
            _record(registry, "stale", number, AUTOMATIC, f"its approval was withdrawn: {why}")
        _fill_challenger(registry)
        return f"The request to approve version {number} is withdrawn: {why}."


def decide(model: str, number: int, approved: bool, who: str) -> tuple[str, bool]:
    """Carry out an answer given in Airflow. Returns what happened, and False if it came too late."""
    registry = Registry(model)
    with exclusive(model):
        if registry.champion_number() == number:
            if approved:
                return f"Version {number} is already the champion.", True
            _record(registry, "stale", number, who, "rejected too late: it had become the champion")
            return (
                f"Version {number} was not rejected: it has meanwhile become the champion, and still serves. "
                f"To take it out of service, roll {model} back.",
                False,
            )
        if not approved:
            _record(registry, "reject", number, who, "rejected in Airflow")
            registry.drop_alias(CHALLENGER, number)
            _fill_challenger(registry)
            return f"Version {number} was rejected.", True
        if why := lapsed(registry, number):
            _record(registry, "stale", number, who, f"approved too late: {why}")
            _fill_challenger(registry)
            return f"Version {number} was not promoted, as the request had been withdrawn: {why}.", False
        _crown(registry, registry.version(number), "promote", who, "approved in Airflow")
        return f"Version {number} is the champion.", True


def promote(model: str, number: int, why: str = "", who: str | None = None) -> str:
    registry, who = Registry(model), who or getpass.getuser()
    with exclusive(model):
        version, champion = registry.version(number), registry.champion()
        if champion and champion.number == number:
            return f"Version {number} is already the champion of {model}."
        if champion and _would_displace_real(version, champion):
            raise InputError(
                f"Version {number} is synthetic, so it cannot replace version "
                f"{champion.number}, which was trained on your data. Score with --version {number}."
            )
        why = why or "promoted by hand"
        if version.passed:
            _crown(registry, version, "promote", who, why)
            return f"Version {number} is the champion of {model}."
        _crown(registry, version, "override", who, f"{why}, overriding the gate")
        return f"Version {number} is the champion of {model}, overriding the gate. {version.reasons}"


def rollback(model: str, why: str = "", who: str | None = None) -> str:
    registry, who = Registry(model), who or getpass.getuser()
    with exclusive(model):
        champion, versions = registry.champion(), {version.number: version for version in registry.versions()}
        for number in reversed(succession(history(registry))):
            earlier = versions.get(number)
            if earlier is None or earlier == champion or not earlier.passed:
                continue
            if not (champion and _would_displace_real(earlier, champion)) and not registry.damage(earlier):
                _crown(registry, earlier, "rollback", who, why or "rolled back by hand")
                return f"Version {number} is the champion of {model} again."
    raise InputError(
        f"{model} has no earlier champion that passed the gate to go back to. "
        "`tillwise status` lists its versions, and `tillwise promote` can choose any."
    )


def note_moves(registry: Registry) -> None:
    """Record a move of the alias made in MLflow itself, so that a rollback can come back to it."""
    if len(history(registry)) > len(registry.events()):
        with exclusive(registry.model):
            registry.write_events(history(registry))


def history(registry: Registry) -> list[Event]:
    """Return the recorded events, and a last one if the alias has since been moved in MLflow itself."""
    events, champion = registry.events(), registry.champion_number()
    if champion is not None and succession(events)[-1:] != [champion]:
        events.append(Event("move", champion, "unknown", _now(), "the alias was moved in MLflow"))
    return events


def succession(events: list[Event]) -> list[int]:
    """Return the champions in order, less those that were rolled back."""
    line: list[int] = []
    for event in events:
        if event.action in ("promote", "override", "move"):
            line.append(event.version)
        elif event.action == "rollback":
            while line and line[-1] != event.version:
                line.pop()
    return line


def _would_displace_real(version: Version, champion: Version) -> bool:
    return version.synthetic and not champion.synthetic


def _last_event(registry: Registry, number: int) -> Event | None:
    return next((event for event in reversed(history(registry)) if event.version == number), None)


def _fill_challenger(registry: Registry) -> None:
    """If there is no challenger, give the alias to the newest version that still waits."""
    if CHALLENGER in registry.aliases() or not (champion := registry.champion()):
        return
    for version in reversed(registry.versions()):
        fit = version.passed and not _would_displace_real(version, champion)
        if fit and not lapsed(registry, version.number):
            registry.set_alias(CHALLENGER, version.number)
            return


def _crown(registry: Registry, version: Version, action: str, who: str, why: str) -> None:
    if damage := registry.damage(version):
        raise DamagedError(damage)
    # The alias moves before the event is written, so a kill in between reads as a move in MLflow
    # and the history never names a champion that did not serve.
    events = history(registry)
    registry.set_alias(CHAMPION, version.number)
    registry.write_events([*events, Event(action, version.number, who, _now(), why)])
    registry.drop_alias(CHALLENGER, version.number)


def _record(registry: Registry, action: str, number: int, who: str, why: str) -> None:
    registry.write_events([*history(registry), Event(action, number, who, _now(), why)])


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
