"""Three releases in one cluster: the previous one, this one, and a later one.

Every process runs today's code. The previous release is played by erasing the fields that it does not know. The later
one has a made-up feature, and writes a made-up field into rows.
"""

import json
from contextlib import contextmanager
from enum import Enum
from unittest.mock import patch

from greenlet import getcurrent

from tests.protocol.steering import supporting
from wavegraph.model import formats

FEATURE = "teleport"
LATER_FIELD = "later"


class Release(Enum):
    PREVIOUS = "previous"
    CURRENT = "current"
    LATER = "later"


FEATURES = {Release.PREVIOUS: [], Release.CURRENT: [*formats.FEATURES], Release.LATER: [*formats.FEATURES, FEATURE]}

# The stored fields that commit 9396a2a knows, for each kind of row and for the objects inside rows and facts.
_FORMAT_1_FIELDS = {
    "run": "id uid graph version input max_events window status created ended priority deadline due private questions"
    " busy seq scopes tickets traceparent trace usage",
    "scope": "id identity state path parent item slack status waves steps in_wave prelude pending fed jumps owed failed"
    " handled limited collided errors added waiting stalls",
    "node": "visits succeeded fired fresh held_edges held_jump",
    "wave": "nodes started ended wrote state again raised unrouted jumps failed handled",
    "work": "scope node identity snapshot item visit turn attempt losses stage phase since ticket revoked worker due"
    " steps questions stream_from output label targets failure child items span usage",
    "question": "ask work node path item asked due closed answer by",
    "ask": "id question schema metadata timeout default",
    "failure": "message traceback",
    "items": "source size begun done flying head granted tail",
}
_NESTED = {"ask": "ask", "items": "items", "failure": "failure", "router_failure": "failure"}

# The engine changes these rows in place. It replaces rows of other kinds, and unknown fields rightly go with them.
_LASTING_ROWS = ("run/", "scope/", "question/")


def release_of_actor():
    return getcurrent().process.release


class _FeaturesOfActor:
    def __iter__(self):
        return iter(FEATURES[release_of_actor() if hasattr(getcurrent(), "process") else Release.LATER])


@contextmanager
def features_by_actor():
    """Inside this block, the features that the code supports depend on which actor is running it."""
    with supporting(), patch.object(formats, "FEATURES", _FeaturesOfActor()):
        yield


def has_later_field(row):
    return LATER_FIELD in json.loads(row)


def lasting_rows(fields):
    return {name: text for name, text in fields.items() if name.startswith(_LASTING_ROWS)}


def as_written_by(release, fields):
    """The fields of a commit, as a coordinator of that release would write them."""
    if release is Release.LATER:
        later = {LATER_FIELD: {"big": 2**70, "empty": []}}
        return fields | {name: json.dumps(json.loads(text) | later) for name, text in lasting_rows(fields).items()}
    if release is Release.PREVIOUS:
        kinds = {name: name.partition("/")[0] for name in fields}
        return {
            name: json.dumps(_in_format_1(kinds[name], json.loads(text))) if kinds[name] in _FORMAT_1_FIELDS else text
            for name, text in fields.items()
        }
    return fields


def fact_in_format_1(text):
    return json.dumps(_erase_nested(json.loads(text)))


def _in_format_1(kind, data):
    known = _FORMAT_1_FIELDS[kind].split()
    return _erase_nested({name: value for name, value in data.items() if name in known})


def _erase_nested(data):
    return data | {name: _in_format_1(kind, data[name]) for name, kind in _NESTED.items() if data.get(name)}
