from providers.models import Outage, Parcel


def book(label, key):
    """Have a parcel collected, and return its tracking number."""
    if is_down():
        raise ConnectionError("the carrier is down")
    parcel, _ = Parcel.objects.get_or_create(key=key, defaults={"label": label})
    return f"TRACK-{parcel.pk}"


def cancel(key):
    """Call off the parcel with this key, even if its booking has yet to arrive. An outage does not affect this."""
    Parcel.objects.update_or_create(key=key, defaults={"cancelled": True})


def is_down():
    return Outage.objects.filter(provider="carrier").exists()
