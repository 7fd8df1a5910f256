"""The page in Chromium, with the example lab in it and one board whose name is markup."""

import pytest

from nputrace._config import Settings
from nputrace._config.roots import Root
from tests.consumers.chromium import browser
from tests.support import rknn
from tests.support.history import TEMPLATE, inferences, write_example_lab, write_night, write_nights
from tests.support.lab import Lab
from tests.support.processes import nputrace
from tests.web.support import served

pytestmark = pytest.mark.slow

MARKUP = "<img src=x>\"'&"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"), "http://127.0.0.1:1")
    write_example_lab(lab.inbox / "lab")
    write_nights(lab.inbox, [inferences()] * 3 + [inferences(conv_us=20_000)], MARKUP, "pose")
    root = Root(lab.inbox, Settings(path_templates=(TEMPLATE,)))
    lab.restart(lab.destinations[:1], root)
    lab.pass_time(60, tick=30)
    while lab.daemon.health.waiting:
        lab.daemon.step()
    lab.pass_time(600, tick=300)
    yield lab
    lab.close()


@pytest.fixture(scope="module")
def site(lab):
    with served(lab) as url, browser(url) as context:
        yield url, context


@pytest.fixture
def page(site):
    url, context = site
    page, complaints = context.new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.clock.install()
    page.goto(url)
    yield page
    page.close()
    assert [text for text in complaints if "ERR_FAILED" not in str(text)] == []


def each_view(page):
    """Follow the links that an engineer would, and stop at each page."""
    yield page
    for name in ("segmenter is", "segmenter on rk3588-b", None, "Captures", "Files"):
        link = page.get_by_role("link", name=name) if name else page.locator("td.label a")
        link.first.click()
        page.wait_for_load_state()
        yield page


def test_a_long_board_name_leaves_room_for_the_grid_on_a_phone(page):
    page.set_viewport_size(PHONE)
    page.locator(".grid .board").first.evaluate("name => name.textContent = 'rack7'.repeat(20)")
    assert page.locator(".grid tbody th").first.bounding_box()["width"] < PHONE["width"] / 2


def test_the_morning_s_questions_are_answered_at_the_top(page):
    items = page.locator("#attention > li").all_inner_texts()
    assert [text.splitlines()[1].split()[:2] for text in items] == [
        ["segmenter", "is"],
        ["detector", "is"],
        ["Board", "rk3568-a"],
    ]
    assert "its device from NPU to CPU" in items[0]
    assert "driver went from 0.9.6 to 0.9.8" in items[1]
    assert "pose is" in page.locator("#unconfirmed").inner_text()
    assert "wake-word is" in page.locator("#faster").inner_text()
    colour = "cell => getComputedStyle(cell).backgroundColor"
    kinds = ".slower:not(.unconfirmed)", ".unconfirmed", ".faster"
    assert (
        len({page.locator(f".grid a{kind}:not(.overdue)").first.evaluate(colour) for kind in kinds})
        == 3
    )


def test_a_series_marks_its_change_and_diffs_any_two_runs(page):
    page.get_by_role("row", name="rk3588-b").locator("a.slower").last.click()
    dots = [dot.bounding_box() for dot in page.locator(".chart circle").all()]
    marker = page.locator(".marker line").bounding_box()
    assert (len(dots), dots[15]["x"] < marker["x"] < dots[16]["x"]) == (21, True)
    assert dots[16]["y"] < dots[15]["y"] - 100
    assert "/neck/Resize" in page.locator("#diff").inner_text()
    [chosen] = page.locator("select[name=base]").select_option(index=1)
    page.get_by_role("button", name="Compare").click()
    assert f"From {chosen} to" in page.locator("#diff h2").inner_text()


def test_every_view_fits_a_phone_in_both_schemes(page):
    page.set_viewport_size(PHONE)
    titles = set()
    for view in each_view(page):
        titles.add(view.title())
        assert view.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], view.url
        for scheme in ("light", "dark"):
            view.emulate_media(color_scheme=scheme)
            colour = view.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (int(colour[4:].split(",")[0]) < 128) == (scheme == "dark")
    assert len(titles) == 6


def test_markup_in_a_name_stays_text_and_its_links_work(page):
    page.get_by_role("row", name=MARKUP).locator("a.cell").click()
    assert page.locator("h1").inner_text() == f"pose on {MARKUP}"
    page.get_by_role("button", name="Compare").click()
    page.get_by_role("link", name="n03", exact=True).click()
    assert page.locator("h1").inner_text().startswith(MARKUP)
    assert page.locator("img").count() == 0


def test_the_keyboard_crosses_the_grid_in_one_step_and_moves_within_it(page):
    assert page.locator(".grid a[tabindex='0']").count() == 1
    page.locator(".grid a[tabindex='0']").focus()
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url("**/series?*")
    assert page.locator("h1").inner_text() == "segmenter on rk3568-a"


def test_a_capture_is_found_by_a_search_and_its_trace_downloads(page, lab):
    page.get_by_role("link", name="Captures", exact=True).click()
    page.get_by_role("searchbox").fill("3576 wake")
    page.keyboard.press("Enter")
    page.wait_for_url("**/captures?*")
    assert page.locator("tbody tr").count() == 21
    page.locator("td.label a").first.click()
    with page.expect_download() as download:
        page.get_by_text("Download the trace").click()
    name = page.locator("h1").inner_text().replace("/", "_")
    assert download.value.suggested_filename == f"{name}.perfetto.json"
    [written] = lab.traces.glob(f"{name}.*")
    assert download.value.path().read_bytes() == written.read_bytes()


def test_it_refreshes_itself_keeps_the_focus_and_says_when_it_cannot(page, lab):
    page.locator("#attention a").first.focus()
    write_night(lab.inbox, "fresh/pose/n00/run.log", -0.2)
    lab.pass_time(900, tick=300)
    page.clock.fast_forward(10_000)
    page.get_by_role("rowheader", name="fresh").wait_for()
    assert page.evaluate("document.activeElement.innerText").startswith("segmenter is")
    page.route("**/*", lambda route: route.abort())
    page.clock.fast_forward(10_000)
    page.get_by_role("alert").wait_for()


def open_capture_after_change(page):
    page.get_by_role("link", name="segmenter is").click()
    page.get_by_role("link", name="The capture after").click()
    page.wait_for_url("**/capture?*")


def test_the_arrow_keys_read_a_chart_that_tab_crosses_in_one_step(page):
    open_capture_after_change(page)
    assert page.locator(".mark[tabindex='0']").count() == page.locator(".marks").count() == 2
    page.locator(".icicle .mark").first.focus()
    readouts = []
    for key in ("ArrowDown", "ArrowRight", "ArrowUp", "Tab", "ArrowRight"):
        page.keyboard.press(key)
        readouts.append(page.locator(".readout:visible").text_content().partition(":")[0])
    assert readouts == ["NPU", "CPU", "A typical inference", "Inference 0", "Inference 1"]


def test_devices_differ_in_colour_and_print_is_light_whatever_the_scheme(page):
    open_capture_after_change(page)
    fills = "boxes => [...new Set(boxes.map(box => getComputedStyle(box).fill))]"
    boxes = page.locator(".icicle .mark .fill")
    light = boxes.evaluate_all(fills)
    page.emulate_media(color_scheme="dark")
    assert (len(light), set(light) & set(boxes.evaluate_all(fills))) == (3, set())
    page.emulate_media(media="print")
    assert (boxes.evaluate_all(fills), page.locator("header").is_visible()) == (light, False)


def test_a_disclosure_replaces_the_short_table_and_outlasts_a_refresh(page, lab):
    layers = [("Conv", "NPU", 100 + n, "", "", f"layer{n}") for n in range(30)]
    path = lab.write("deep/net/n00/run.log", rknn.table(layers) * 2)
    lab.pass_time(900, tick=300)
    page.goto(f"{page.url}captures?q=deep")
    page.locator("td.label a").click()
    rows = page.locator("tr:visible", has_text="layer")
    page.get_by_text("All 30 rows").wait_for()
    assert rows.count() == 6
    page.get_by_text("All 30 rows").click()
    lab.write(path, rknn.table(layers), "a")
    lab.pass_time(900, tick=300)
    page.clock.fast_forward(10_000)
    page.locator(".lead", has_text="3 inferences").wait_for()
    assert rows.count() == 30


def test_it_says_so_while_a_selection_pauses_the_refresh(page):
    notice = page.locator("#paused")
    assert notice.is_hidden()
    page.locator("h1").select_text()
    notice.wait_for()
    page.evaluate("getSelection().removeAllRanges()")
    notice.wait_for(state="hidden")


def test_the_html_file_shows_the_same_with_no_server(page, lab):
    on_page = page.locator("#attention .title").all_inner_texts()
    page.goto("about:blank")
    page.set_content(nputrace("history", "--state", lab.state_directory, "--html").stdout.decode())
    assert page.locator(".title").all_inner_texts()[:3] == on_page
    assert page.locator(".chart > svg").first.bounding_box()["height"] > 200


@pytest.mark.parametrize("more_models", [8, 30])
def test_the_grid_fits_a_printed_page(page, lab, more_models):
    for number in range(more_models):
        lab.write(f"wide/model-{number}/n00/run.log", rknn.table([("Conv", "NPU", 9, "", "", "a")]))
    lab.pass_time(900, tick=300)
    page.reload()
    page.get_by_role("columnheader", name="model-7").wait_for()
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == 700
    assert page.locator(".grid .cell").last.is_visible()
