import pytest

from ugac import UgacError
from ugac.cli.options import assignment
from ugac.io.yaml_file import read_yaml


def repeated(text, form, levels):
    for level in range(levels):
        text = form.format(f"&a{level} {text}" + f", *a{level}" * 8)
    return text


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("c.yaml", repeated("[1, 1]", "[{}]", 12), "grows past 20 times"),
        ("c.yaml", repeated("{a: 1}", "{{<<: [{}]}}", 8), "grows past 20 times"),
        ("c.yaml", "&a [*a]", "20 levels"),
        ("c.yaml", "[" * 600 + "]" * 600, "20 levels"),
        ("c.json", "[" * 600 + "]" * 600, "20 levels"),
        ("c.yaml", "#" * 300_000, "256 kB"),
        ("c.yaml", "a: !!bool 3", "not valid"),
    ],
    ids=range(7),
)
def test_a_text_past_a_limit_gets_one_line(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    for read in (lambda: read_yaml(tmp_path / name), lambda: assignment(f"seed={text}")):
        with pytest.raises(UgacError, match=cause) as caught:
            read()
        assert len(str(caught.value)) < 400


def test_ordinary_aliases_work(tmp_path):
    (tmp_path / "c.yaml").write_text("a: &one {width: 064}\nb: {<<: *one, blocks: 2}")
    assert read_yaml(tmp_path / "c.yaml") == {"a": {"width": 64}, "b": {"width": 64, "blocks": 2}}
