"""Encrypts what is stored, with the keys in `WAVEGRAPH_ENCRYPTION_KEYS`. With no key, everything passes through.

A text is encrypted with AES-SIV, a stream with Cobblestone, and a digest is keyed with HMAC. Each is bound to a
*context*, which names the place where it is stored, so a ciphertext that is moved elsewhere does not decrypt.
"""

from __future__ import annotations

import hmac
import os
import re
from base64 import b64decode, b64encode, urlsafe_b64decode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from wavegraph import extras
from wavegraph.exceptions import ConfigurationError, DamagedRecord
from wavegraph.model.formats import FORMAT, NewerFormat
from wavegraph.settings import Encryption

VARIABLE = "WAVEGRAPH_ENCRYPTION_KEYS"

NO_KEY = ""
"""The key id of what is stored plain."""

PREFIX = "enc:"
"""A ciphertext is `enc:KEY_ID:BASE64`. No JSON starts like that."""

_CIPHERTEXT = re.compile(rf"{PREFIX}([0-9a-f]{{8}}):")
_TAG_BYTES = 16
_KEY = re.compile(r"[\w-]{43}=?", re.ASCII)


class MissingKey(NewerFormat):
    """Something stored is sound, but this process lacks its key. Like a newer format, it is left to another."""

    left_to = "another"

    def __init__(self, what: str, key_id: str) -> None:
        super().__init__(what, key_id)
        self.key_id = key_id

    def __str__(self) -> str:
        return f"{self.args[0]} needs the encryption key {self.key_id}, which is not in this process's {VARIABLE}"


class AlteredData(DamagedRecord):
    """Something stored is not what was encrypted for that place."""

    def __str__(self) -> str:
        return f"{self.args[0]} has been altered since it was encrypted"


@contextmanager
def skipping_damage() -> Iterator[None]:
    """Go on without one damaged thing among many. A missing key is still raised, since what needs it is sound."""
    try:
        yield
    except MissingKey:
        raise
    except DamagedRecord:
        pass


class _Key:
    """One key of the list. Each use has a key of its own, which is derived from it."""

    def __init__(self, secret: bytes) -> None:
        with extras.needing("encryption"):
            from cryptography.hazmat.primitives.ciphers.aead import AESSIV
            from cryptography.hazmat.primitives.hashes import SHA256
            from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        def derive(use: str, length: int) -> bytes:
            return HKDF(SHA256(), length, salt=None, info=f"wavegraph {use}".encode()).derive(secret)

        self.id = derive("id", 4).hex()
        self.texts = AESSIV(derive("texts", 64))
        self.streams = derive("streams", 32)
        self.digests = derive("digests", 32)


@lru_cache(maxsize=8)
def _parse(_variable: str | None) -> dict[str, _Key | None]:
    """The keys by id. The argument only tells the cache that the variable has changed."""
    listed = Encryption.read().encryption_keys
    keys: dict[str, _Key | None] = {}
    for position, word in enumerate(map(str.strip, listed.split(",") if listed else ["none"]), 1):
        if word == "none" and position == 1:
            keys[NO_KEY] = None
        elif _KEY.fullmatch(word):
            key = _Key(urlsafe_b64decode(word.rstrip("=") + "="))
            keys[key.id] = key
        else:
            raise ConfigurationError(
                f"{VARIABLE}: key {position} is not the URL-safe base64 of 32 bytes. `wavegraph keygen` makes one."
            )
    return keys


def _keys() -> dict[str, _Key | None]:
    return _parse(os.environ.get(VARIABLE))


def _key(key_id: str, what: str) -> _Key:
    if (key := _keys().get(key_id)) is None:
        raise MissingKey(what, key_id)
    return key


def current_key_id() -> str:
    """The id of the key that this process writes with, or `NO_KEY`."""
    return next(iter(_keys()))


def key_ids() -> list[str]:
    """The ids of the keys that this process can read with, newest first."""
    return [key_id for key_id in _keys() if key_id]


def require_key(key_id: str, what: str) -> None:
    """Raise `MissingKey` unless this process can read what is stored under that key."""
    if key_id:
        _key(key_id, what)


def key_id_of(stored: str) -> str:
    """The id of the key that a stored text is encrypted with, or `NO_KEY`."""
    found = _CIPHERTEXT.match(stored)
    return found[1] if found else NO_KEY


def key_ids_in(stored: str) -> set[str]:
    """The ids of the keys of all the ciphertexts that are somewhere in a stored text."""
    return set(_CIPHERTEXT.findall(stored))


def encrypt(text: str, context: str, key_id: str | None = None) -> str:
    """Encrypt with the current key, unless another is named.

    The same text, context and key always give the same ciphertext, so a write that is repeated changes nothing.
    """
    key_id = current_key_id() if key_id is None else key_id
    if not key_id:
        return text
    encrypted = _key(key_id, "the write").texts.encrypt(_bytes(text), [_bytes(context)])
    return f"{PREFIX}{key_id}:{b64encode(encrypted).decode().rstrip('=')}"


def decrypt(stored: str, context: str, what: str, *, required: bool = False) -> str:
    """Raises `MissingKey` or `AlteredData`, in which `what` names the text.

    A plain text is returned as it is, since it may be from before encryption was switched on. `required` says that it
    cannot be.
    """
    found = _CIPHERTEXT.match(stored)
    if found is None:
        if required:
            raise AlteredData(what)
        return stored
    key = _key(found[1], what)
    from cryptography.exceptions import InvalidTag

    try:
        text = stored[found.end() :]
        encrypted = b64decode(text + "=" * (-len(text) % 4), validate=True)
        return key.texts.decrypt(encrypted, [_bytes(context)]).decode(errors="surrogatepass")
    except (InvalidTag, ValueError):
        raise AlteredData(what) from None


def reencrypt(stored: str, context: str, what: str) -> str:
    """Put each ciphertext that is somewhere in a stored text under the current key."""

    def moved(found: re.Match[str]) -> str:
        if found[1] == current_key_id():
            return found[0]
        return encrypt(decrypt(found[0].replace("\\/", "/"), context, what), context)  # A script's JSON escapes "/".

    return re.sub(rf"{_CIPHERTEXT.pattern}(?:[\w+/]|\\/)+", moved, stored)


def encrypt_stamped(text: str, context: str, key_id: str | None = None, plain_format: int = FORMAT) -> str:
    """The text after its format number, which keeps a release without encryption away from a ciphertext."""
    stored = encrypt(text, context, key_id)
    return f"{FORMAT if key_id_of(stored) else plain_format} {stored}"


def decrypt_stamped(stamped: str, context: str, what: str) -> str:
    """The format number and the plain text, as `Codec.load_stamped` takes them."""
    found, space, text = stamped.partition(" ")
    return f"{found}{space}{decrypt(text, context, what)}"


def plain_size(stored_size: int) -> int:
    """The bytes of the text whose ciphertext has that length. The base64 has no padding, so this is exact."""
    return (stored_size - len(f"{PREFIX}00000000:")) * 3 // 4 - _TAG_BYTES


def keyed(plain_digest: str, key_id: str | None = None) -> str:
    """What to store in place of a digest, so that nobody without the key can confirm a guess. It is as long."""
    key_id = current_key_id() if key_id is None else key_id
    if not key_id:
        return plain_digest
    return hmac.digest(_key(key_id, "the digest").digests, _bytes(plain_digest), "sha256").hex()[:32]


def keyed_with_id(plain_digest: str, key_id: str | None = None) -> str:
    """`keyed`, after the key's id and a colon. It is for a digest that is compared where nothing else names its key."""
    key_id = current_key_id() if key_id is None else key_id
    return f"{key_id}:{keyed(plain_digest, key_id)}" if key_id else plain_digest


def is_form_of(stored: str, plain_digest: str, what: str) -> bool:
    """Whether `keyed_with_id` made `stored` of that digest. Raises `MissingKey` if this process cannot tell."""
    key_id = stored.rpartition(":")[0]
    require_key(key_id, what)
    return stored == keyed_with_id(plain_digest, key_id)


def encrypt_stream(chunks: Iterable[bytes], context: str, key_id: str) -> Iterator[bytes]:
    """Any bytes may be a plain stream, so a stream does not name its key. The caller stores `key_id` beside it."""
    if not key_id:
        yield from chunks
        return
    key = _key(key_id, "the write")
    from cryptography.cobblestone import Cobblestone256Encryptor

    encryptor = Cobblestone256Encryptor(key.streams, _bytes(context))
    yield from filter(None, map(encryptor.update, chunks))
    yield encryptor.finalize()


def decrypt_stream(chunks: Iterable[bytes], context: str, key_id: str, what: str) -> Iterator[bytes]:
    """Yields only bytes that are authentic. A stream that was cut short raises `AlteredData` at its end."""
    if not key_id:
        yield from chunks
        return
    key = _key(key_id, what)
    from cryptography.cobblestone import Cobblestone256Decryptor
    from cryptography.exceptions import InvalidTag

    decryptor = Cobblestone256Decryptor(key.streams, _bytes(context))
    try:
        yield from filter(None, map(decryptor.update, chunks))
        if last := decryptor.finalize():
            yield last
    except InvalidTag:
        raise AlteredData(what) from None


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
