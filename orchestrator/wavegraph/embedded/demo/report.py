"""The survey's findings, as lines of text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from wavegraph.embedded.demo.analyses import Suspect
from wavegraph.embedded.demo.topics import TOPICS, all_facts
from wavegraph.model.state import State
from wavegraph.model.text import counted, printable

_MOST_PROBLEMS = 20


def write_report(state: State, shown: int) -> list[str]:
    files = all_facts(state)
    problems = state["unlisted"] | {facts["file"]: facts["problem"] for facts in files if "problem" in facts}
    sizes = [
        counted(sum("problem" not in facts for facts in files), "file"),
        counted(sum(facts["lines"] for facts in files), "line"),
        counted(sum(len(facts["functions"]) for facts in files), "function"),
    ]
    lines = [f"Survey of {state['root']}: {', '.join(sizes)}"]
    for name, topic in TOPICS.items():
        lines += ["", *_section(topic.title, state[name], state["verdicts"][name], shown)]
    if problems:
        lines += ["", f"Could not be read ({len(problems):,})"]
        lines += [f"  {file}: {problem}" for file, problem in sorted(problems.items())[:_MOST_PROBLEMS]]
        lines += [f"  and {len(problems) - _MOST_PROBLEMS:,} more"] * (len(problems) > _MOST_PROBLEMS)
    return [printable(line) for line in lines]


def _section(title: str, suspects: list[Suspect], verdicts: list[str | None], shown: int) -> Iterator[str]:
    if not suspects:
        yield f"{title}: none"
        return
    standing = [suspect for suspect, verdict in zip(suspects, verdicts, strict=False) if verdict is None]
    yield f"{title} ({counted(len(suspects), 'suspect')}, {len(verdicts)} reviewed, {len(standing)} confirmed)"
    width = max((len(_place(suspect["places"][0])) for suspect in standing[:shown]), default=0)
    for suspect in standing[:shown]:
        first, *others = map(_place, suspect["places"][:shown])
        yield f"  {first:{width}}  {suspect['claim']}"
        yield from (f"    and {other}" for other in others)
    for reason, times in Counter(filter(None, verdicts)).most_common():
        yield f"  ({times} dismissed: {reason})"


def _place(place: tuple[str, int]) -> str:
    return f"{place[0]}:{place[1]}"
