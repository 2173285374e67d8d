"""Draws the ratios of some rows as an SVG: python -m benchmarks.chart ROWS.json OUT.svg"""

import json
import math
import sys
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks.harness import Row

LEFT, WIDTH, STEP, MOST = 350, 400, 26, 400


def x_of(ratio):
    return LEFT + WIDTH * math.log(max(ratio, 1)) / math.log(MOST)


def draw(rows):
    bottom = 50 + STEP * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 50} {bottom + 30}"',
        'font-family="sans-serif" font-size="13" fill="#1f2933"><rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="24" font-weight="bold">',
        "Ratio to the official SDK in its fastest setting (log scale)</text>",
    ]
    for tick in (1, 2, 5, 10, 20, 50, 100):
        parts.append(f'<path d="M{x_of(tick):.0f} 40V{bottom}" stroke="#dde2e8"/>')
        parts.append(f'<text x="{x_of(tick):.0f}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>')
    for number, row in enumerate(rows):
        y, end = 46 + STEP * number, x_of(row.ratio)
        parts.append(f'<text x="{LEFT - 10}" y="{y + 13}" text-anchor="end">{escape(row.work.replace("`", ""))}</text>')
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{end - LEFT:.0f}" height="17" rx="2" fill="#4c8dd6"/>')
        parts.append(f'<text x="{end + 6:.0f}" y="{y + 13}">{row.ratio:.1f}x</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    every = [Row(**row) for row in json.loads(Path(sys.argv[1]).read_text())]
    Path(sys.argv[2]).write_text(draw([row for row in every if row.against == "mcp" and row.ratio]))
