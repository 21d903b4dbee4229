"""Which of a cluster's live processes are on this host."""

from __future__ import annotations

import socket

from wavegraph.client import Client, cluster_of


def beating_here(client: Client) -> dict[int, str]:
    """Process id to role."""
    places = ((member.id.rsplit("-", 2), member.role) for member in cluster_of(client).members.alive())
    return {int(place[1]): role for place, role in places if place[0] == socket.gethostname()}
