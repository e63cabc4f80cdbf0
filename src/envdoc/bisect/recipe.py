"""How someone with none of the user's files can run the two sides of an answer.

A Side's `rerun` enters the trial's own environment, which only this machine has. A Recipe builds
one like it from public parts, with just the packages that the runs used.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from envdoc.bisect.axes.commits import Commits
from envdoc.bisect.cause import Cause
from envdoc.bisect.result import File, Recipe, Steps
from envdoc.fingerprint.flavour import backend_of
from envdoc.fingerprint.variables import is_setting
from envdoc.trial.conda.installed import installed_builds, prefix_of
from envdoc.trial.outcome import Environment, Trial
from envdoc.trial.owners import imported_packages
from envdoc.trial.repro import Repro
from envdoc.trial.requirements import name_of, needs
from envdoc.trial.runner import Runner
from envdoc.trial.setup import as_requirement, is_url
from envdoc.units import some

_SHORT = (80, 6000)  # lines and characters
_MOST_INLINE = 6  # pins that both sides share; more go in a file
_SIDES = ("good", "bad")


def recipe_for(cause: Cause | None, runner: Runner, imported: Collection[str]) -> Recipe:
    """With no `cause`, it holds only the repro. `imported` are the runs' top-level modules."""
    recipe = _with_repro(runner.repro, imported)
    if cause and cause.passing.environment and cause.failing.environment:
        _Sides(cause, runner, recipe).write()
    return recipe


def _with_repro(repro: Repro, imported: Collection[str]) -> Recipe:
    """Its scripts and the modules beside them are shown if they are short. Data never is."""
    program, *words = repro.argv
    if len(words) == 3 and words[0].endswith("run_cells.py"):
        return _of_notebook(Path(words[1]), os.path.basename(words[2]))
    names = {path: _name_of(path, repro.cwd) for path in repro.files if not _is_program(path)}
    scripts = [path for path in repro.scripts if path in names]
    for folder, name in {Path(repro.cwd): "", **{p.parent: names[p] for p in scripts}}.items():
        for entry in (module + suffix for module in sorted(imported) for suffix in ("", ".py")):
            if (folder / entry / "__init__.py").exists() or _is_module(folder / entry):
                names.setdefault(folder / entry, os.path.join(os.path.dirname(name), entry))
    sources = [path for path in names if path in scripts or _is_module(path)]
    files = [File(names[path], _start_of(path)) for path in sources]
    files = files if _is_short("".join(file.text for file in files)) else []

    def local(word: str) -> str:
        lead, equals, path = word.rpartition("=")
        return lead + equals + names.get(Path(repro.cwd, path), path)

    if Path(repro.cwd, program) not in names:
        program = re.sub(r"^python3[\d.]*$", "python", os.path.basename(program))
    elif (name := local(program)) != program:
        program = f"./{name}"
    recipe = Recipe(command=[program, *map(local, words)], files=files)
    if missing := [name for name in names.values() if name not in (file.name for file in files)]:
        recipe.notes.append(f"It needs {_listed(missing)}, not shown here.")
    return recipe


def _of_notebook(cells: Path, name: str) -> Recipe:
    code = re.sub(r"(?m)^# envdoc: cell", "# cell", _start_of(cells))
    if _is_short(code) and "get_ipython()" not in code and "may fail" not in code:
        return Recipe(command=["python", "repro.py"], files=[File("repro.py", code)])
    note = f"It needs `{name}`, not shown here, and IPython in each environment."
    return Recipe(command=["ipython", name], notes=[note])


@dataclass
class _Sides:
    """Adds each side's commands to a Recipe, with the files and notes that they need."""

    cause: Cause
    runner: Runner
    recipe: Recipe
    private: set[str] = field(default_factory=set)  # packages that no index has as they were

    @property
    def trials(self) -> tuple[Trial, Trial]:
        return self.cause.passing, self.cause.failing

    def write(self) -> None:
        recipe, change = self.recipe, self.cause.change
        runs = self._runs()
        if any(trial.setup.image for trial in self.trials):
            sides = self._in_images(runs)
        elif any(trial.setup.conda for trial in self.trials):
            sides = self._in_conda(runs)
        else:
            sides = self._in_venvs(runs)
        good, bad = (re.sub(r"\benv-(?:good|bad)\b", "", repr(side)) for side in sides)
        if good == bad or change.kind == "file":
            recipe.files = [file for file in recipe.files if not file.is_pins]
            recipe.notes.append(
                f"The sides differ in a copy of `{change.name}` that is not public."
            )
            return
        recipe.sides = [Steps(name, steps) for name, steps in zip(_SIDES, sides, strict=True)]
        if self.private:
            listed = _listed(sorted(self.private))
            recipe.notes.append(f"The runs had {listed} from a local file, folder or build.")
        if self.runner.index.extra or self.runner.index.find_links:
            recipe.notes.append("Some packages may be from an index or folder of the author's.")
        markers = _built(self.cause.failing).markers
        system = f"{markers.get('platform_system', '')} {markers.get('platform_machine', '')}"
        recipe.platform = system.strip()

    def _in_venvs(self, runs: Sequence[list[str]]) -> list[list[list[str]]]:
        versions = [_built(trial).python_version for trial in self.trials]
        series = [".".join(version.split(".")[:2]) for version in versions]
        pythons = versions if series[0] == series[1] and versions[0] != versions[1] else series
        wanted = [self._requirements(trial, self._used) for trial in self.trials]
        installs = self._shared(wanted, "pins.txt", "-r")
        if any(
            _built(t).packages[n].installer == "conda" for t in self.trials for n in self._own(t)
        ):
            self.recipe.notes.append("Wheels stand in for packages that conda had installed.")
        sides = []
        for name, python, pins, words, run in zip(
            _SIDES, pythons, wanted, installs, runs, strict=True
        ):
            folder = f"env-{name}"
            backends = {backend_of(pin.partition("==")[2]) for pin in pins} - {None}
            options = ["--no-deps", *(f"--torch-backend={each}" for each in backends)][:2]
            install = [["uv", "pip", "install", "--python", folder, *options, *words]]
            create = ["uv", "venv", "--python", python, folder]
            sides.append([create, *install * bool(pins), [".", f"{folder}/bin/activate"], run])
        return sides

    def _in_conda(self, runs: Sequence[list[str]]) -> list[list[list[str]]]:
        from envdoc.trial.conda.channels import Channels

        builds = [t.setup.conda or installed_builds(self.runner.user.python) for t in self.trials]
        specs = [[build.spec for _, build in sorted(side.items())] for side in builds]
        names = Channels(prefix_of(self.runner.user.python))
        every = [build for side in builds for build in side.values()]
        self.private.update(build.name for build in every if build.url.startswith("file:"))
        channels = dict.fromkeys(
            names.name_of(build.channel) for build in every if build.name not in self.private
        )
        options = ["--override-channels", *(word for name in channels for word in ("-c", name))]
        wheels = [self._requirements(t, self._not_condas(t)) for t in self.trials]
        sides = []
        for name, conda, pip, run in zip(
            _SIDES,
            self._shared(specs, "conda-pins.txt", "--file"),
            self._shared(wheels, "pins.txt", "-r"),
            runs,
            strict=True,
        ):
            folder = f"./env-{name}"
            create = ["conda", "create", "--yes", "--prefix", folder, *options, "--no-deps", *conda]
            install = [["uv", "pip", "install", "--python", folder, "--no-deps", *pip]] * bool(pip)
            sides.append([create, *install, ["conda", "run", "--prefix", folder, *run]])
        return sides

    def _in_images(self, runs: Sequence[list[str]]) -> list[list[list[str]]]:
        used = self._used
        wanted = [self._requirements(t, used & _built(t).installed.keys()) for t in self.trials]
        if "torch" in used:
            self.recipe.notes.append("Give the container a GPU if the repro needs one.")
        sides = []
        installs = self._shared(wanted, "pins.txt", "-r")
        for trial, words, run in zip(self.trials, installs, runs, strict=True):
            gone = sorted(used.intersection(trial.setup.removed))
            sides.append([_in_image(trial, gone, words, run)])
        return sides

    def _runs(self) -> list[list[str]]:
        """The repro's command on each side, with that side's variables, limits and config."""
        good, bad = (trial.setup for trial in self.trials)
        differing = {name for name, _ in good.variables.items() ^ bad.variables.items()}
        # Any other may come from a dump of the user's shell, and be nobody's business.
        settings = {n for n, x in bad.variables.items() if is_setting(n) and x and "/" not in x}
        others = [n for n, x in bad.variables.items() if x and n not in differing | settings]
        if 0 < len(others) <= _MOST_INLINE:
            self.recipe.notes.append(f"Both sides also set {_listed(others)}, not shown here.")
        runs = []
        for name, setup in zip(_SIDES, (good, bad), strict=True):
            values = {n: setup.variables.get(n, os.environ.get(n)) for n in differing | settings}
            words = [word for n in sorted(values) if values[n] is None for word in ("-u", n)]
            words += [f"{n}={values[n]}" for n in sorted(values) if values[n] is not None]
            limits = [f"--{n}={'unlimited' if x < 0 else x}:" for n, x in setup.limits.items()]
            config = f"{name}{Path(setup.config.name).suffix}" if setup.config else "{config}"
            if setup.config and _is_short(setup.config.text):
                self.recipe.files.append(File(config, setup.config.text))
            elif setup.config:
                self.recipe.notes.append(f"`{config}` is the {name} config, too long to show.")
            command = [word.replace("{config}", config) for word in self.recipe.command]
            lead = ["env", *words] * bool(words) + ["prlimit", *limits] * bool(limits)
            runs.append([*lead, *command])
        return runs

    @cached_property
    def _used(self) -> set[str]:
        """What either side imported or was given, and all that those require."""
        found = {self.cause.change.name, *(change.name for change in self.cause.companions)}
        for trial in self.trials:
            environment, imported = _built(trial), imported_packages(trial, self.runner)
            found.update(environment.packages if imported is None else imported)
            found.update(filter(None, map(name_of, trial.setup.requirements)))
        found.update(word for word in self.recipe.command[:1] if word != "python")
        environments = [_built(trial) for trial in self.trials]
        queue = list(found)
        for name in queue:
            for each in (each for each in environments if name in each.packages):
                new = {need.name for need in needs(each.packages[name], each.markers)} - found
                found |= new
                queue += new
        return {name for name in found if any(name in each.packages for each in environments)}

    def _own(self, trial: Trial) -> set[str]:
        return self._used & _built(trial).packages.keys()

    def _not_condas(self, trial: Trial) -> set[str]:
        return {n for n in self._own(trial) if _built(trial).packages[n].installer != "conda"}

    def _requirements(self, trial: Trial, names: Collection[str]) -> list[str]:
        environment = _built(trial)
        present = sorted(environment.packages.keys() & names)
        return list(filter(None, (self._requirement(trial, name) for name in present)))

    def _requirement(self, trial: Trial, name: str) -> str | None:
        package = _built(trial).packages[name]
        pin = _built(trial).pins.get(name, package.version)
        if commit := next(self._commits(trial, name), None):
            return as_requirement(name, commit)
        if is_url(pin) and "file:" not in pin[:9]:
            return as_requirement(name, pin.partition("#stamp=")[0])
        version, _, local = package.version.partition("+")
        if backend_of(package.version):
            return as_requirement(name, package.version)
        if is_url(pin) or local:
            self.private.add(name)
        # An index's package of a checkout's name may be someone else's.
        return None if is_url(pin) else as_requirement(name, version)

    def _commits(self, trial: Trial, name: str) -> Iterator[str]:
        boundary, change = self.cause.boundary, self.cause.change
        if boundary and change.kind == "commit" and change.name == name:
            axis = boundary.bisection.axis
            commit = change.before if trial is self.cause.passing else change.after
            if isinstance(axis, Commits) and "file:" in _built(trial).pins.get(name, "file:"):
                yield axis.repository.public_url(commit, name)

    def _shared(self, sides: Sequence[list[str]], name: str, option: str) -> list[list[str]]:
        """Each side's arguments, where a long stretch that both have is moved to a file."""
        shared = [pin for pin in sides[0] if pin in sides[1]]
        if len(shared) <= _MOST_INLINE:
            return list(sides)
        self.recipe.files.append(File(name, "\n".join(shared), is_pins=True))
        return [[option, name, *(pin for pin in side if pin not in shared)] for side in sides]


def _in_image(trial: Trial, gone: list[str], added: list[str], run: list[str]) -> list[str]:
    """One command. An image may have no `python` but `python3`, and no pip."""
    mounts = ["$PWD:/repro"]
    if "pip" in _built(trial).packages:
        pip = ["env", "PIP_BREAK_SYSTEM_PACKAGES=1", "python3", "-m", "pip"]
        removing, adding = [*pip, "uninstall", "--yes"], [*pip, "install"]
    else:
        mounts += ["{uv}:/uv:ro"] * bool(gone or added)
        place = ["--python", "python3", "--break-system-packages", "--system"]
        removing, adding = (["/uv", "pip", verb, *place] for verb in ("uninstall", "install"))
    steps = [[*removing, *gone]] * bool(gone) + [[*adding, "--no-deps", *added]] * bool(added)
    run = ["python3" if word == "python" else word for word in run]
    inside = ["sh", "-c", " && ".join(map(shlex.join, [*steps, run]))] if steps else run
    image = trial.setup.image or ""
    if os.path.exists(image):
        binds = ["--bind", ",".join(mounts), "--pwd", "/repro"]
        return ["apptainer", "exec", "--writable-tmpfs", *binds, Path(image).name, *inside]
    volumes = [word for mount in mounts for word in ("-v", mount)]
    return ["docker", "run", "--rm", *volumes, "-w", "/repro", "--entrypoint=", image, *inside]


def _built(trial: Trial) -> Environment:
    assert trial.environment
    return trial.environment


def _name_of(path: Path, cwd: str) -> str:
    relative = os.path.relpath(path, cwd)
    return path.name if relative.startswith("..") else relative


def _is_program(path: Path) -> bool:
    return path.parent.name == "bin" and path.suffix not in (".py", ".sh", ".bash")


def _is_module(path: Path) -> bool:
    return path.suffix == ".py" and path.is_file()


def _start_of(path: Path) -> str:
    """Enough to tell whether it is short."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_SHORT[1] + 1)


def _is_short(text: str) -> bool:
    return text.count("\n") <= _SHORT[0] and len(text) <= _SHORT[1]


def _listed(names: Sequence[str]) -> str:
    return some([f"`{name}`" for name in names], 8)
