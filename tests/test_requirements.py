"""The versions that the package accepts are those that are tested."""

import tomllib

from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version


def versions(lines):
    """Each requirement's name and its one version, which is a pin or a lower bound."""
    requirements = [Requirement(line) for line in lines if line[:1].isalpha()]
    assert all(len(own.specifier) == 1 for own in requirements)
    return {
        (canonicalize_name(own.name), Version(next(iter(own.specifier)).version))
        for own in requirements
    }


def lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].values()
    return versions([*project["dependencies"], *(line for extra in extras for line in extra)])


def pins(name):
    return {own for own in versions((ROOT / name).read_text().splitlines()) if own[0] != "pytest"}


def test_the_oldest_environment_has_exactly_the_lower_bounds():
    assert pins("tests/requirements-oldest.txt") == lower_bounds()


def test_the_usual_environment_is_within_the_bounds():
    bounds, pinned = dict(lower_bounds()), pins("requirements.txt") | pins("requirements-dev.txt")
    assert {name for name, _ in pins("requirements.txt")} <= bounds.keys()
    assert [name for name, version in pinned if version < bounds.get(name, version)] == []
