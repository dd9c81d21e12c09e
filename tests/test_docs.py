import re
import runpy
from pathlib import Path

import ugac

ROOT = Path(__file__).parents[1]


def text_of(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def test_the_settings_page_is_current():
    generated = runpy.run_path(ROOT / "docs" / "settings.py")["page"]()
    assert text_of("settings.md") == generated, "Run: python docs/settings.py"


def test_the_python_page_names_the_whole_interface():
    page = text_of("python.md")
    assert [name for name in ugac.__all__ if f"ugac.{name}" not in page] == []
    assert [name for name in ugac.Prediction.__annotations__ if f"`{name}`" not in page] == []


def test_the_readme_lists_every_page():
    readme = text_of("../README.md")
    assert all(f"](docs/{page.name})" in readme for page in (ROOT / "docs").glob("*.md"))


def test_the_readme_quotes_only_figures_of_the_results_page():
    headline = text_of("../README.md").partition("## Results")[2].partition("## Limits")[0]
    quoted, measured = (set(re.findall(r"\d+\.\d+", x)) for x in (headline, text_of("results.md")))
    assert quoted
    assert quoted <= measured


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
