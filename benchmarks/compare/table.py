"""The report's tables, in Markdown that also reads well in a terminal."""

from collections.abc import Sequence


def print_table(title: str, rows: Sequence[dict[str, str]]) -> None:
    """The columns are the rows' keys. A row may leave some out."""
    if not rows:
        return
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    print(f"\n{title}\n")
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{1 if seconds < 0.1 else 0}f}"


def spread(seconds: Sequence[float]) -> str:
    return f"{milliseconds(min(seconds))} to {milliseconds(max(seconds))}"


def verdict(value: float, most: float) -> str:
    return f"{most:g}: {'met' if value <= most else 'missed'}"
