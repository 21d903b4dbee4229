"""What the assistant does research in: wavegraph's manual, and the user's file. Put your own search here."""

import re
from collections import Counter
from math import log
from pathlib import Path
from textwrap import wrap

PAGES = sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
SECTIONS = {
    f"{page.stem}: {heading}": text.strip()
    for page in PAGES
    for heading, text in re.findall(
        r"^#+ (.*)\n((?:(?!#).*\n)*)", re.sub(r"(?ms)^```.*?^```\n", "", page.read_text()), re.MULTILINE
    )
    if text.strip()
}


def words_in(text):
    return {word.removesuffix("s") for word in re.findall(r"\w{4,}", text.lower())}


WORDS = {title: words_in(f"{title} {text}") for title, text in SECTIONS.items()}
SPREAD = Counter(word for words in WORDS.values() for word in words)


def best_titles(query, most=5):
    """A rare word counts for more than a common one, and a word of the title counts three times."""
    wanted = words_in(query)

    def score(title):
        found = [*(wanted & WORDS[title]), *2 * [*(wanted & words_in(title))]]
        return sum(log(len(SECTIONS) / SPREAD[word]) for word in found)

    return sorted(filter(score, SECTIONS), key=score, reverse=True)[:most]


def best_passages(text, query, most=3, longest=1_000):
    """The paragraphs of a text that have the most words of the query. A long one is taken in pieces."""
    wanted = words_in(query)
    passages = [piece for paragraph in re.split(r"\n\s*\n", text) for piece in wrap(paragraph, longest)]
    scores = Counter({passage: len(wanted & words_in(passage)) for passage in passages})
    return [passage for passage, score in scores.most_common(most) if score]
