"""The commands that make and rotate encryption keys."""

from __future__ import annotations

import secrets
from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.options import AsJson
from wavegraph.cli.output import Exit, say, show, show_json, show_table
from wavegraph.exceptions import InvalidInput
from wavegraph.model.text import counted, listing

if TYPE_CHECKING:
    from wavegraph.client import Client
    from wavegraph.client.keys import KeyUse


def keygen() -> None:
    """Print a new key for WAVEGRAPH_ENCRYPTION_KEYS."""
    show(f"{secrets.token_urlsafe(32)}=")


@on_cluster
def keys(
    client: Client,
    key_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Exit with 1 unless it can be dropped.")] = None,
    reencrypt: Annotated[
        bool, typer.Option("--reencrypt", help="First move schedules, bulk actions and the audit log to the first key.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what still needs each encryption key, and which can be dropped."""
    from wavegraph.client import cluster_of, keys

    if reencrypt:
        say(f"{counted(keys.reencrypt(cluster_of(client)), 'text')} re-encrypted")
    uses = keys.key_uses(cluster_of(client))
    if key_id is not None:
        if key_id not in (known := [use.id for use in uses]):  # The word is not shown, since it may be a key itself.
            raise InvalidInput(f"no key has that id. The ids are {listing(known) if known else 'none'}.")
        uses = [uses[known.index(key_id)]]
    if as_json:
        show_json({"keys": uses})
    elif uses:
        show_table(("KEY", "HERE", "STATUS"), [(use.id, "yes" if use.is_held else "no", _status(use)) for use in uses])
    else:
        say("nothing is encrypted, and WAVEGRAPH_ENCRYPTION_KEYS is not set")
    if not as_json and any(use.can_be_dropped for use in uses):
        say("Checkpoints and backups are not counted. Keep a key for as long as one of them needs it.")
    if key_id is not None and not uses[0].can_be_dropped:
        raise typer.Exit(Exit.NOT_DONE)


def _status(use: KeyUse) -> str:
    reasons = [f"written with by {len(use.writers):,} of the processes"] if use.writers else []
    if use.needed_by:
        reasons.append("needed by " + ", ".join(f"{noun} ({count:,})" for noun, count in use.needed_by.items()))
    return "; ".join(reasons) or "can be dropped"
