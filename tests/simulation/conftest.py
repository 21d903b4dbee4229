import logging
from collections import Counter

import pytest

from tests.simulation.world import CHOSEN_SEEDS


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL, "wavegraph")


@pytest.fixture(scope="module")
def happened(request):
    """Counts what happened in a module's seeds. If they all ran, all that its `MUST_HAPPEN` names must be among it."""
    counts = Counter()
    yield counts
    if not CHOSEN_SEEDS and counts["finish a seed"] == len(request.module.SEEDS):
        rare = {what: counts[what] for what, least in request.module.MUST_HAPPEN.items() if counts[what] < least}
        assert not rare, f"the seeds no longer cover enough: {rare}"
