"""The files that `generate` had the release write, and how today's readings are compared with them."""

import json
from pathlib import Path

from tests.support.release import COMMIT

FOLDER = Path(__file__).with_name("stored") / COMMIT[:7]

_DATA = {"changes", "errors", "output", "state", "states", "wrote"}
"""Fields that hold a run's own data, to which nothing may be added."""


def stored(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def without_additions(found, recorded):
    """`found`, less the fields that `recorded` lacks, since a release may add fields to what it returns."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {
            key: value if key in _DATA else without_additions(value, recorded[key])
            for key, value in found.items()
            if key in recorded
        }
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return list(map(without_additions, found, recorded))
    return found
