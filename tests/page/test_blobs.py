"""A person answers with a file, and downloads it from the run."""

from playwright.sync_api import expect

from tests.page.graphs import MARKUP
from tests.page.parts import card_of, message, region, send
from tests.support.waiting import PATIENCE


def test_a_file_is_uploaded_as_an_answer_and_downloaded_from_the_result(page, visit, start):
    run, name, content = start("claiming"), f"{MARKUP[:28]}.html", MARKUP.encode()
    visit("run", id=run.id)
    card = card_of(page, run)
    send(card)
    expect(message(card)).to_contain_text("Receipt needs a value")

    card.get_by_label("Receipt", exact=True).set_input_files({"name": name, "mimeType": "text/html", "buffer": content})
    expect(card).to_contain_text("is uploaded")
    page.reload()  # The draft keeps the blob.
    expect(card).to_contain_text("is uploaded")
    send(card)
    with page.expect_download() as download:
        region(page, "Result").get_by_role("link", name=name).click()

    assert download.value.path().read_bytes() == content
    claim = run.result(PATIENCE)["claim"]
    assert (claim["receipt"]["content_type"], claim["photo"]) == ("text/html", None)
