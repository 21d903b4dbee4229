"""Texts, digests and streams under a list of keys."""

import os

import pytest

from tests.encryption.keys import NEW, OLD
from wavegraph.exceptions import ConfigurationError
from wavegraph.values import encryption
from wavegraph.values.encryption import AlteredData, MissingKey, decrypt, decrypt_stream, encrypt, encrypt_stream


@pytest.mark.parametrize("keys", [[], ["none", NEW]])
def test_with_no_key_to_write_with_everything_passes_through(use_keys, keys):
    key_id = use_keys(*keys)

    assert encrypt('"text"', "here") == decrypt('"text"', "here", "it") == '"text"'
    assert encryption.keyed("digest") == "digest"
    assert list(encrypt_stream([b"a", b"b"], "here", key_id)) == [b"a", b"b"]


@pytest.mark.parametrize("text", ["", '"secret"', "é\ud800"])
def test_a_text_opens_after_a_rotation_and_names_its_key_once_that_is_dropped(use_keys, text):
    old = use_keys(OLD)
    stored = encrypt(text, "here")

    use_keys(NEW, OLD)
    assert decrypt(stored, "here", "it", required=True) == text
    use_keys(NEW)
    with pytest.raises(MissingKey, match=f"the row needs the encryption key {old}"):
        decrypt(stored, "here", "the row")


def test_a_text_that_is_changed_moved_or_replaced_is_altered(use_keys):
    use_keys(NEW)
    stored = encrypt('"secret"', "here")

    for text, context in [(stored[:-4], "here"), (stored + "é", "here"), (stored, "there"), ('"plain"', "here")]:
        with pytest.raises(AlteredData, match="the row has been altered"):
            decrypt(text, context, "the row", required=True)


def test_the_size_of_a_text_follows_from_that_of_its_ciphertext(use_keys):
    use_keys(NEW)

    assert [encryption.plain_size(len(encrypt("x" * size, "here"))) for size in range(9)] == [*range(9)]


def test_a_digest_is_found_under_any_key_and_under_none(use_keys):
    use_keys(OLD)
    old = encryption.keyed_with_id("digest")
    use_keys(NEW, OLD)

    forms = {encryption.keyed_with_id("digest"), old, "digest"}
    assert [encryption.is_form_of(form, "digest", "it") for form in forms] == [True] * 3
    assert not any(encryption.is_form_of(form, "other", "it") for form in forms)


@pytest.mark.parametrize("size", [0, 5, 2**14, 100_000])
def test_a_stream_opens_only_whole_and_in_its_place(use_keys, size):
    key_id, data = use_keys(NEW), os.urandom(size)
    stored = b"".join(encrypt_stream([data[:3], data[3:]], "here", key_id))

    assert b"".join(decrypt_stream([stored[:7], stored[7:]], "here", key_id, "it")) == data
    for altered, context in [(stored[:-1], "here"), (stored[:-16], "here"), (b"", "here"), (stored, "there")]:
        with pytest.raises(AlteredData):
            list(decrypt_stream([altered], context, key_id, "it"))


@pytest.mark.parametrize("bad", ["hunter2", NEW[:-2], "", "none"])
def test_a_bad_key_is_refused_by_its_position_and_is_not_shown(use_keys, bad):
    with pytest.raises(ConfigurationError, match=r"^WAVEGRAPH_ENCRYPTION_KEYS: key 2 is not the URL-safe base64 of 32"):
        use_keys(OLD, bad)
