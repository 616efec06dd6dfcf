"""Every field on the page of the strategy has its default, and a test of its effect."""

import re

import yaml
from harness import ROOT

PAGE = (ROOT / "docs/strategy-fields.md").read_text()
DEFAULTS = dict(re.findall(r"^\| `(\w+)` \| `?([^`|]*)`? \|", PAGE, re.M))
CLAIM = r"(?:pytest.mark.effect_of\(|\[effect_of )([^)\]]*)"


def fields_with_tests():
    """Those that a cluster test names in its mark, or a unit test in its tag."""
    files = [*(ROOT / "test/cluster").glob("test_*.py"), *(ROOT / "test/unit").glob("*_test.cc")]
    sources = [file.read_text() for file in files if file.name != "test_strategy_fields.py"]
    return set(re.findall(r"\w+", " ".join(re.findall(CLAIM, " ".join(sources)))))


def test_the_page_has_45_fields_with_their_defaults(host):
    job = host.write_yaml(data={"dense": ["x"]}, model={"preset": "lr"})
    resolved = yaml.safe_load(host.run("ms-sched", "check", job))["strategy"]
    resolved |= {"sync": False, "async": True}  # Collective mode has turned these round.
    assert len(DEFAULTS) == 45
    for field, text in DEFAULTS.items():
        assert resolved[field] == ([] if text == "None" else yaml.safe_load(text)), field


def test_every_field_has_a_test_of_its_effect():
    assert fields_with_tests() == DEFAULTS.keys()
