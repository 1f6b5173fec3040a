import re
from pathlib import Path

import pytest
from conftest import ROOT

from adv_policies.commands.config import read_updates
from adv_policies.training.recipe import FineTuningConfig, Recipe

FIELDS = [*Recipe().flat(), *FineTuningConfig.model_fields]

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted((ROOT / "victims").glob("*.md"))]


def run_page(name, smaller):
    """Runs a page's Python, with the budgets cut down. Returns the names that it defined."""
    code, names = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.S)), {}
    for full, small in smaller.items():
        assert full in code
        code = code.replace(full, small)
    exec(code, names)
    return names


def test_the_python_page_runs(zoo):
    smaller = {"minutes=5": "minutes=0.01", "episodes=1000": "episodes=4", "range(20)": "range(1)", "50_000": "1"}
    names = run_page("python.md", smaller)
    assert names["result"]["episodes"] == 4
    assert sorted(names["rewards"].values()) == [-1, 1]


def test_the_page_on_own_games_runs(capfd):
    run_page("own-games.md", {"episodes=100": "episodes=20, workers=0"})
    failure_rate, win_rate = map(float, capfd.readouterr().out.split())
    assert (failure_rate > 0.5, win_rate) == (True, 1)


def test_the_defence_page_runs(capfd):
    run_page("defence.md", {"20_000": "200", "50_000": "6000, episodes=30, workers=0"})
    assert capfd.readouterr().out.startswith("Exploit found")


def test_the_page_on_perturbations_runs():
    names = run_page("perturb.md", {"eps=0.1)\nprint(found": "eps=0.1, steps=3, queries=3)\nprint(found", "300": "30"})
    assert 0 < names["result"].success.sum() <= names["result"].attacked.sum()
    assert names["found"].accuracy < names["found"].clean_accuracy


def test_the_pages_on_edits_and_on_explanations_run(capfd):
    assert run_page("discrete.md", {})["found"].edits[2] == ["income: 45 → 50"]
    assert "prize" not in capfd.readouterr().out.splitlines()[-1]
    assert run_page("audio.md", {"steps=30": "steps=2"})["maps"].shape == (4, 14, 14)


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_are_accepted_and_links_lead_somewhere(cli, page):
    Path("experiments").symlink_to(ROOT / "experiments")
    for name, source in (("penalty.yaml", "tutorial.md"), ("go1.yaml", "robots.md")):
        Path(name).write_text(re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / source).read_text(), re.S)[1])
    text = page.read_text()
    for command, keys in re.findall(r"adv-policies (\w+|perturb \w+) (with [^&`|\n]*)", text):
        status, _, errors = cli(f"{command} print_config {keys}")
        assert status == 0, errors
        config = read_updates(keys.split()[1:])
        assert set(config.get("overrides", {})) <= set(FIELDS)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), (file, anchor)


def test_the_pages_that_the_code_names_exist():
    folders = "adv_policies", "benchmarks", "experiments"
    files = [file for x in folders for file in (ROOT / x).rglob("*") if file.suffix in (".py", ".yaml")]
    named = {name for file in files for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_field_of_a_recipe_is_explained():
    page = (ROOT / "docs/reference/recipes.md").read_text()
    assert [field for field in FIELDS if f"`{field}`" not in page] == []


@pytest.mark.parametrize("command", ["attack", "audit", "analyze", "harden", "selfplay", "score", "video", "export"])
def test_every_key_is_in_the_reference(cli, command):
    keys = re.findall(r"^  ([a-z_]+)", cli(f"{command} --help")[1], re.M)
    page = (ROOT / "docs/reference/keys.md").read_text()
    assert "game" in keys
    assert [key for key in keys if f"`{key}`" not in page] == []
