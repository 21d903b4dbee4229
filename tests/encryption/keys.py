"""Two keys for the tests."""

from base64 import urlsafe_b64encode

OLD, NEW = (urlsafe_b64encode(bytes([byte]) * 32).decode() for byte in (1, 251))
