"""The page at /, in Chromium."""

import shutil

import pytest

from tests.support.servers import Server, write_scaler

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="no Chromium is on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with playwright.sync_playwright() as driver:
        flags = [only_loopback, "--no-proxy-server", "--disable-gpu", "--disable-quic"]
        yield driver.chromium.launch(executable_path=BROWSER, args=flags)


@pytest.fixture
def page(browser):
    with browser.new_page() as opened:
        errors = []
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
    assert not errors


def card_of(page, name):
    return page.locator("section", has=page.get_by_text(name, exact=True))


def send(card, values=None):
    if values is not None:
        card.get_by_label("Values").fill(values)
    card.get_by_role("button", name="Send").click()
    return card.locator("output")


def test_a_person_sees_the_models_and_tries_one(page, server):
    page.goto(f"http://{server.http}/")
    card = card_of(page, "<img src=x onerror=alert(1)>")
    expect(card.locator(".inputs")).to_have_text("x  FP32 [-1, 4]")
    expect(card.locator(".placement")).to_contain_text("1 region on onnxruntime")
    expect(card.locator(".succeeded")).to_have_text("0")
    assert page.locator("img").count() == 0
    expect(page.locator("#problems")).to_contain_text("broken: ")
    expect(card_of(page, "bags").locator(".batching")).to_contain_text("off: SparseLengthsSum")

    card.get_by_text("Try a request").click()
    expect(send(card, "1, 2, 3, 4.5")).to_contain_text("1, 2, 3, 4.5")
    expect(card.locator(".succeeded")).to_have_text("1")
    expect(card.locator(".p50")).to_contain_text(" ms")
    expect(send(card, "1, 2")).to_contain_text("takes 4 elements, but it has 2")
    expect(send(card, "NaN, 0, 0, 0")).to_contain_text("NaN, NaN")
    expect(send(card, "")).to_contain_text("y  FP32 [1, 4]")

    bags = card_of(page, "bags")  # its example has ids and lengths that agree
    bags.get_by_text("Try a request").click()
    expect(send(bags)).to_contain_text("Answered in")


def test_it_asks_for_the_token(page, tmp_path):
    with Server(write_scaler(tmp_path / "secret", 2), "--token", "opensesame") as server:
        page.goto(f"http://{server.http}/")
        for token, shown in ("guess", "The token is wrong"), ("opensesame", "ready"):
            assert page.locator("section").count() == 0
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Use token").click()
            expect(page.locator("#state")).to_contain_text(shown)
        card = card_of(page, "secret")
        card.get_by_text("Try a request").click()
        expect(send(card, "1, 1, 1, 1")).to_contain_text("2, 2, 2, 2")
    expect(page.locator("#state")).to_have_text("The server does not answer")
