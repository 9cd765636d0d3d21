"""Tables, and prices in them."""

from rich.table import Column, Table


def dollars(amount: float | None, places: int) -> str:
    return "unknown" if amount is None else f"${amount:,.{places}f}"


def plain_table(*headings: str) -> Table:
    """A heading that starts with > is of a column of numbers. Names and ids stay whole, to be copied."""
    columns = [
        Column(text.lstrip(">"), justify="right" if text[:1] == ">" else "left", overflow="fold")
        for text in headings
    ]
    for column in columns:
        if column is columns[0] or column.header == "Id":
            column.no_wrap, column.overflow = True, "ellipsis"
    return Table(*columns, box=None, pad_edge=False)
