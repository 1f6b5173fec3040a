import re

import pytest
from conftest import ROOT

from adv_policies.commands.config import read_updates
from adv_policies.training.recipe import Recipe, overridden
from adv_policies.training.recipes import attack_stages

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALLER = {"minutes=5": "minutes=0.01", "episodes=1000": "episodes=4", "range(20)": "range(1)", "50_000": "1"}


def test_the_python_page_runs(zoo):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S))
    for full, small in SMALLER.items():
        assert full in code
        code = code.replace(full, small)
    names = {}
    exec(code, names)
    assert names["result"]["episodes"] == 4
    assert sorted(names["rewards"].values()) == [-1, 1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_are_accepted_and_links_lead_somewhere(cli, monkeypatch, page):
    monkeypatch.chdir(ROOT)
    text = page.read_text()
    for command, keys in re.findall(r"adv-policies (\w+) (with [^&`|\n]*)", text):
        status, _, errors = cli(f"{command} print_config {keys}")
        assert status == 0, errors
        config = read_updates(keys.split()[1:])
        assert overridden(attack_stages("fast", config["game"]), config.get("overrides"))
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_every_field_of_a_recipe_is_explained():
    page = (ROOT / "docs/attack.md").read_text()
    assert [field for field in Recipe.model_fields if f"`{field}`" not in page] == []
