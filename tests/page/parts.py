"""How tests find the parts of the page."""


def node(page, name):
    return page.locator(".node").filter(has=page.locator("title").get_by_text(name, exact=True))


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def status(page):
    return page.locator("h1 + * .badge")


def card_of(page, run):
    return page.get_by_role("article").filter(has_text=run.id)


def send(card):
    press(card, "Send answer")


def message(card):
    return card.get_by_role("alert")


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")
