"""Printing our figures beside a paper's."""


def print_table(title, columns, rows, digits=1):
    """Print a Markdown table. A row is its name, our figures and the published ones, by column."""

    def cell(ours, published):
        if published is None:
            return ""
        return f"{'absent' if ours is None else f'{ours:.{digits}f}'} ({published:.{digits}f})"

    print(f"\n{title}: ours (published)\n")
    print(f"| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, ours, published in rows:
        cells = (cell(ours.get(it), figure) for it, figure in zip(columns, published, strict=True))
        print(f"| {name} | {' | '.join(cells)} |")
