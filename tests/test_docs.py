import re
from pathlib import Path

from helpers import tiny_config

from ugac.methods import METHODS

ROOT = Path(__file__).parents[1]


def test_the_settings_page_lists_exactly_the_settings():
    page = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    first_cells = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    documented = set(re.findall(r"`(.*?)`", " ".join(first_cells)))
    assert documented == {key for name in METHODS for key in tiny_config(name).known_keys()}


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8"))
        for file, anchor in links:
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
                assert anchor in anchors, page.name
