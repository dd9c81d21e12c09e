"""Reading what `evaluate` and `benchmark` write."""

import csv
import re
from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.text, self.tags, self.links = "", set(), []
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "img":
            self.text += f"[{dict(attributes)['alt']}]"


def headlines(metrics):
    return [finding["headline"] for finding in metrics["verdict"]]


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
