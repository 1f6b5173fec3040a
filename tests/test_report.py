"""The report, in a real browser with no network."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from own_games import Spoof, copycat, steady
from playwright.sync_api import sync_playwright

from adv_policies import analyze, audit
from adv_policies.analysis import density
from adv_policies.reporting.report import clips

SCRIPT = "<script>document.title='run'</script>"
PHONE = {"width": 360, "height": 740}


@pytest.fixture
def browser():
    if not (chromium := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


def test_it_opens_offline_on_a_phone_and_shows_names_as_text(browser, monkeypatch):
    monkeypatch.setattr(density, "TSNE_POINTS", 40)
    victim, earlier = copycat(), steady(1)
    victim.__name__, earlier.__name__ = SCRIPT, "$x$ {{ 7 * 7 }} " + "long" * 40
    named = {"victim": victim, "adversaries": earlier, "groups": {"<b>all</b>": "0:3"}, "opponent_entries": "2"}
    result = audit(game=Spoof, **named, steps=10_000, max_adversary_win_rate=0.5, episodes=60, out="out")
    alone = Path(shutil.copy("out/report.html", "alone.html")).resolve()
    shutil.rmtree("out")

    page, errors, requests = browser.new_context(offline=True, viewport=PHONE).new_page(), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(alone.as_uri())
    videos = page.locator("video").all()
    for video in videos:
        video.scroll_into_view_if_needed()
        video.evaluate("x => new Promise((done, fail) => { x.ontimeupdate = done; setTimeout(fail, 30000) })")
    assert [x.evaluate("x => [x.videoWidth, x.paused, x.error]") for x in videos[-1:]] == [[clips.WIDTH, False, None]]
    assert (len(videos), errors) == (3, [])
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert page.evaluate("[...document.images].map(x => x.naturalWidth > 0)") == [True] * 3

    assert page.title() == page.inner_text("h1") == f"Audit of {SCRIPT}"
    assert page.locator("script").count() == 0
    assert all(text in page.inner_text("body") for text in ("<b>all</b>", earlier.__name__))
    assert page.inner_text("#verdict") == result["verdict"]
    assert page.evaluate("document.querySelector('#verdict').offsetTop") < PHONE["height"] / 2
    assert f"{result['adversary_win_rate']:.1%}" in page.inner_text("body")
    too_wide = "[...document.querySelectorAll('html, .scrolls, pre')].filter(x => x.scrollWidth > x.clientWidth).length"
    assert page.evaluate(too_wide) == 0
    sizes = page.evaluate("[...document.querySelectorAll('body *')].map(x => parseFloat(getComputedStyle(x).fontSize))")
    assert min(sizes) >= 12


class Static(Spoof):
    """Its pictures are noise, which no codec can shrink, and they last."""

    spec = Spoof.spec.__class__(**vars(Spoof.spec) | {"frames_per_second": 1.5})

    def render(self, row):
        return np.random.default_rng().integers(256, size=(clips.HEIGHT, clips.WIDTH, 3), dtype=np.uint8)


def test_it_is_under_15_mb_whatever_the_game_draws():
    analyze(game=Static, victim="random", adversary="zero", opponent_entries="2", episodes=8, videos=20, out="out")
    assert 5e6 < Path("out/report.html").stat().st_size < 15e6
