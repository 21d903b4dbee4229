"""The field `cause` of a failed run's hash, which lets a script group runs without reading their records.

It is `STAMP GROUP JSON`, and counts only while the stamp is the run's revision, with `!` added in quarantine. The
commit that fails a run writes it. A quarantine and the previous release do not, so a query that needs it does.
"""

from __future__ import annotations

import json

from wavegraph.model.codec import digest
from wavegraph.model.text import storable
from wavegraph.values.causes import Cause
from wavegraph.values.encryption import decrypt, encrypt

GROUP_ID = "[0-9a-f]{12}"

_LONGEST_MESSAGE = 300


def cause_field(stamp: str, graph: str, cause: Cause, key_id: str) -> str:
    group_id = digest(graph, cause.node, cause.error)[:12]
    text = json.dumps(cause._replace(message=storable(cause.message, _LONGEST_MESSAGE)))
    return f"{stamp} {group_id} {encrypt(text, f'cause {group_id}', key_id)}"


def cause_in(text: str, group_id: str) -> Cause:
    """Read the JSON of the field. A later release may add to it."""
    text = decrypt(text, f"cause {group_id}", "the cause of a failed run")
    return Cause(*json.loads(text)[: len(Cause._fields)])
