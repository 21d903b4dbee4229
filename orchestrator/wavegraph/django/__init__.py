"""For Django projects. Running nodes under Django needs nothing from here."""

from wavegraph.django.transactions import submit_on_commit

__all__ = ["submit_on_commit"]
