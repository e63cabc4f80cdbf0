"""What differs between two trials, and the Setups that lie between them."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from envdoc.bisect.result import Change, Kind
from envdoc.trial.outcome import Trial
from envdoc.trial.requirements import is_met, needs
from envdoc.trial.setup import CondaBuilds, Config, Setup

CONFIG_PLACE = "the config's folder"  # it decides what a relative path in the config leads to
CONFIG_NAME = "config name"  # a job may name its output folder after it, and resume from there
CONDA_PREFIX = "conda's packages"  # all of them, where only one side's are known


class Item(NamedTuple):
    kind: Kind
    key: Any  # a name, or a config's key path

    @property
    def name(self) -> str:
        return ".".join(map(str, self.key)) if self.kind == "config" else str(self.key)


class Differences:
    """A set of items names a Setup: the passing one, with those items as in the failing one.

        passing: numpy 1.26, pandas 2.0, OMP_NUM_THREADS=1
        failing: numpy 2.0,  pandas 2.2, OMP_NUM_THREADS=8

    `setup({numpy})` has numpy 2.0 beside pandas 2.0. If that pandas requires `numpy<2`, then
    `closure({numpy})` holds pandas too.
    """

    def __init__(self, passing: Trial, failing: Trial) -> None:
        assert passing.environment and failing.environment
        self.trials = passing, failing
        self._environments = good, bad = passing.environment, failing.environment
        self._leaves = _leaves(passing.setup.config, failing.setup.config)
        self.changes: dict[Item, Change] = {}
        self._sections: dict[Item, Any] = {}  # of a config, by the item that is their order
        self._is_conda = bool(passing.setup.conda and failing.setup.conda)
        self._pins = [
            on_top(t) if self._is_conda else e.pins for t, e in ((passing, good), (failing, bad))
        ]
        if self._is_conda:
            self._compare_conda(passing.setup.conda, failing.setup.conda)
        else:
            self._compare("python", *({"python": side.python_version} for side in (good, bad)))
            rebuilt = ({CONDA_PREFIX: "rebuilt"} if t.setup.conda else {} for t in self.trials)
            self._compare("conda", *rebuilt)
        self._compare("package", *map(_editions, self.trials, self._pins))
        self._compare("file", _files(passing.setup), _files(failing.setup))
        self._compare("variable", passing.setup.variables, failing.setup.variables)
        self._compare("limit", passing.setup.limits, failing.setup.limits)
        if passing.setup.config:
            self._compare_configs()
        self._forces = {item: set[Item]() for item in self.changes}
        self._asks_for = {item: set[Item]() for item in self.changes}
        self._link_requirements()
        if self._is_conda:
            self._link_conda(passing.setup.conda, failing.setup.conda)

    def closure(self, items: Iterable[Item]) -> frozenset[Item]:
        """These items, and those that packages' requirements force along."""
        found = list(items)
        for item in found:
            found += self._forces[item].difference(found)
        return frozenset(found)

    def heads(self, item: Item, preferred: Item | None) -> list[Item]:
        """Of packages that only move together, those that no other's new release asks for.

        transformers 5 requires hub 1, which transformers 4 forbids. Each forces the other, but it
        was transformers that asked.
        """
        group = [other for other in self.closure([item]) if item in self.closure([other])]
        if preferred and preferred in group:
            return [preferred]
        asked_for = {other for member in group for other in self._asks_for[member]}
        return sorted(set(group) - asked_for or group)

    def setup(self, items: Collection[Item]) -> Setup:
        good, bad = (trial.setup for trial in self.trials)

        def mixed(kind: Kind, old: Mapping[Any, Any], new: Mapping[Any, Any]) -> dict[Any, Any]:
            chosen = {item.key for item in items if item.kind == kind}
            sides = {key: new if key in chosen else old for key in (*old, *new)}
            return {key: side[key] for key, side in sides.items() if key in side}

        pins = mixed("package", *self._pins)
        known = {name for side in self._pins for name in side}
        if self._is_conda:  # a wheel that is left out must not hide conda's copy
            known = {
                n
                for e in self._environments
                for n in known & e.pins.keys()
                if e.packages[n].editable
            }
        like = bad if {Item("python", "python"), Item("conda", CONDA_PREFIX)} & {*items} else good
        config = good.config
        if config and bad.config:
            from envdoc.bisect.config_files import in_order, rebuilt

            place = bad.config if Item("file", CONFIG_PLACE) in items else config
            name = (bad.config if Item("file", CONFIG_NAME) in items else config).name
            as_bad = {self._sections[item] for item in items if item in self._sections}
            flat = in_order(mixed("config", *self._leaves), *self._leaves, as_bad)
            config = rebuilt(replace(place, name=name), flat)
        published = mixed("package", *(dict.fromkeys(side.published) for side in (good, bad)))
        return replace(
            like,
            conda=mixed("conda", good.conda, bad.conda) if self._is_conda else like.conda,
            removed=tuple(sorted(known.union(good.removed, bad.removed) - pins.keys())),
            held=pins,
            copies=mixed("package", good.copies, bad.copies),
            published=tuple(sorted(published)),
            loose=mixed("file", good.loose, bad.loose),
            lenient=False,
            pins={},
            requirements=(),
            as_of=None,
            variables=mixed("variable", good.variables, bad.variables),
            limits=mixed("limit", good.limits, bad.limits),
            config=config,
        )

    def _compare_conda(self, good: CondaBuilds, bad: CondaBuilds) -> None:
        """A build is told by its version, and by more only where that is the same."""
        for name in sorted(good.keys() | bad.keys()):
            old, new = (side[name].edition if name in side else () for side in (good, bad))
            if old == new:
                continue
            part = next(i for i in range(3) if old[i : i + 1] != new[i : i + 1])
            before, after = (edition(e[0], e[part] * bool(part)) if e else None for e in (old, new))
            kind: Kind = "python" if name == "python" and not part else "conda"
            change = Change(kind=kind, name=name, before=before, after=after)
            self.changes[Item("conda", name)] = change

    def _link_conda(self, good: CondaBuilds, bad: CondaBuilds) -> None:
        from envdoc.trial.conda.records import demands, is_met

        for item in (item for item in self.changes if item.kind == "conda"):
            for here, there in ((good, bad), (bad, good)):
                for demand in demands(here[item.key]) if item.key in here else ():
                    if is_met(demand, here) and not is_met(demand, there):
                        self._link(item, Item("conda", demand[0]), is_new=here is bad)

    def _compare_configs(self) -> None:
        from envdoc.bisect.config_files import key_orders, values

        self._compare("config", *values(*self._leaves))
        old, new = map(key_orders, self._leaves)
        for section in filter(new.__contains__, old):
            name = f"key order in {Item('config', section).name}" if section else "key order"
            shared = set(old[section]) & set(new[section])
            orders = (filter(shared.__contains__, side[section]) for side in (old, new))
            self._compare("file", *({name: ", ".join(map(str, keys))} for keys in orders))
            self._sections[Item("file", name)] = section

    def _compare(self, kind: Kind, old: Mapping[Any, Any], new: Mapping[Any, Any]) -> None:
        for key in dict.fromkeys((*old, *new)):
            # By repr, since 1, 1.0 and true are equal in Python and not to a program.
            if repr(old.get(key, ...)) != repr(new.get(key, ...)):
                item = Item(kind, key)
                self.changes[item] = Change(
                    kind=kind, name=item.name, before=old.get(key), after=new.get(key)
                )

    def _link_requirements(self) -> None:
        good, bad = self._environments
        for item in (item for item in self.changes if item.kind == "package"):
            for here, there in ((good, bad), (bad, good)):
                for need in (
                    needs(here.packages[item.key], here.markers)
                    if item.key in here.packages
                    else ()
                ):
                    if is_met(need, here.packages) and not is_met(need, there.packages):
                        self._link(item, Item("package", need.name), is_new=here is bad)

    def _link(self, item: Item, needed: Item, *, is_new: bool) -> None:
        """The new release needs the new dependency, and the old one cannot live with it."""
        if needed in self.changes:
            cause, forced = (item, needed) if is_new else (needed, item)
            self._forces[cause].add(forced)
            self._asks_for[item].add(needed)


def on_top(trial: Trial) -> dict[str, str]:
    """The pins of a conda trial's packages that are not conda's."""
    assert trial.environment
    pins, packages = trial.environment.pins, trial.environment.packages
    added = {*trial.setup.held, *trial.environment.installed}
    return {name: pin for name, pin in pins.items() if name in added or packages[name].editable}


def edition(version: str, remark: str | None) -> str:
    """The version, and what tells apart two things that share it."""
    return f"{version} ({remark})" if remark else version


def _editions(trial: Trial, names: Iterable[str]) -> dict[str, str]:
    assert trial.environment
    editions = {}
    for name in names:
        package, copy = trial.environment.packages[name], trial.setup.copies.get(name)
        remark = copy.remark if copy and copy.location == package.location else None
        # An archive or wheel that was made from a commit has its hash in its address.
        hashes = re.findall(r"/([0-9a-f]{40})/", trial.environment.pins.get(name, ""))
        commit = package.commit or "".join(hashes[-1:])
        editions[name] = edition(package.version, remark or package.editable or commit)
    return editions


def _files(setup: Setup) -> dict[str, str | None]:
    config = setup.config
    place = {CONFIG_PLACE: config.folder, CONFIG_NAME: config.name} if config else {}
    return setup.loose | place


def _leaves(good: Config | None, bad: Config | None) -> tuple[dict[Any, Any], dict[Any, Any]]:
    if good is None or bad is None:
        return {}, {}
    from envdoc.bisect.config_files import leaves

    return leaves(good, bad)
