"""The review page in Chromium."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from queue import Queue

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

import asc_pipeline
from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.web.review.server import ReviewServer
from tests.reviews import CLASSES, create_item, create_review, read_column, read_events
from tests.scenes import BAND_OVERRIDES, write_class_directories

DURATION_SECONDS = 6
SHORT_CALLS = [(start, start + 0.25, "owl") for start in (2.0, 2.5, 3.0, 3.5)]
OTHER_CALL = (1.0, 2.125, "frog")
EVENTS = [OTHER_CALL, *SHORT_CALLS]
MARKUP_LABEL = "=<img src=x onerror=alert(1)>"

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser_tabs():
    """Two tabs that all tests share, since a renderer process is slow to start."""
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("there is no chromium or google-chrome on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=["--disable-quic", "--disable-gpu"]
        )
        context = browser.new_context(viewport={"width": 800, "height": 700})
        yield context.new_page(), context.new_page()


@pytest.fixture
def tabs(browser_tabs):
    """The shared tabs. An uncaught exception or an alert in either fails the test."""
    problems = []

    def record_error(error):
        problems.append(error)

    def record_dialog(dialog):
        if dialog.type != "beforeunload":
            problems.append(dialog.message)
        dialog.accept()

    for tab in browser_tabs:
        tab.on("pageerror", record_error)
        tab.on("dialog", record_dialog)
    yield browser_tabs
    for tab in browser_tabs:
        tab.remove_listener("pageerror", record_error)
        tab.remove_listener("dialog", record_dialog)
    assert problems == []


@pytest.fixture(scope="module")
def audio_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "a.wav"
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, DURATION_SECONDS * 8000), 8000)
    return path


@pytest.fixture
def table_path(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def open_page(tabs, audio_path, table_path):
    """A function that starts a server on `table_path`, and returns a tab that displays it."""
    with ExitStack() as servers:

        def open_review(task="classes", items=None, classes=CLASSES, tab_index=0):
            items = items or [create_item(audio_path, start, start + 1) for start in range(3)]
            review = create_review(table_path, items, task, classes)
            return load_page(tabs[tab_index], servers.enter_context(ReviewServer(review)).url)

        yield open_review


@pytest.fixture
def events_page(open_page, audio_path):
    """The page for an item from 2 to 4 s with `EVENTS`. Its excerpt is the whole file."""
    return open_page("events", [create_item(audio_path, 2, 4, label="owl", events=EVENTS)])


def load_page(page, url):
    page.goto(url)
    expect(page.locator("#spectrogram")).to_have_attribute("src", re.compile("^data:"))
    return page


def expect_progress(page, item_number, decided_count):
    expect(page.locator("#count")).to_contain_text(f"Item {item_number} · {decided_count} of")


def type_label(page, text):
    page.keyboard.press("/")
    page.keyboard.insert_text(text)


def drag_between(page, start_time, end_time):
    """Drag across the spectrogram between two times, in seconds."""
    box = page.locator("#plot").bounding_box()
    y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + box["width"] * start_time / DURATION_SECONDS, y)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end_time / DURATION_SECONDS, y, steps=2)
    page.mouse.up()


def accept_events(page, table_path):
    """Accept the only item, and return its saved events."""
    page.keyboard.press("Enter")
    expect_progress(page, 1, 1)
    return read_events(table_path)[0]


def approximate_event(start, end, label):
    return pytest.approx(start, abs=0.02), pytest.approx(end, abs=0.02), label


def test_accept_keeps_each_drawn_event(events_page, table_path):
    expect(events_page.locator("#event-boxes div")).to_have_count(len(EVENTS))
    assert accept_events(events_page, table_path) == EVENTS
    assert read_events(table_path, "shown_events") == [EVENTS]
    assert read_column(table_path, "decision") == ["accepted"]


def test_dragging_edge_retimes_only_that_edge(events_page, table_path):
    drag_between(events_page, 3.75, 4.5)
    expected_event = (3.5, pytest.approx(4.5, abs=0.02), "owl")
    assert accept_events(events_page, table_path) == [*EVENTS[:-1], expected_event]


def test_dragging_event_moves_it_without_copy(events_page, table_path):
    drag_between(events_page, 3.625, 4.625)
    expected_event = approximate_event(4.5, 4.75, "owl")
    assert accept_events(events_page, table_path) == [*EVENTS[:-1], expected_event]


def test_dragging_background_adds_event_that_number_key_labels(events_page, table_path):
    drag_between(events_page, 5, 4.25)
    events_page.keyboard.press("3")
    assert accept_events(events_page, table_path) == [*EVENTS, approximate_event(4.25, 5, "wren")]


def test_saved_edit_changes_only_that_annotation(open_page, audio_path, table_path, tmp_path):
    (data := tmp_path / "data").mkdir()
    source = shutil.copy(audio_path, data)
    undrawn_event = (2.0, 3.0, "wren")
    lines = ["\t".join(map(str, event)) for event in [*EVENTS, undrawn_event]]
    (data / "a.txt").write_text("\n".join(lines))
    page = open_page("events", [create_item(source, 2, 4, label="owl", events=EVENTS)])
    drag_between(page, 3.625, 4.625)
    accept_events(page, table_path)
    (clip,) = load_dataset(DatasetSource(data, labels=[table_path]), labelled=True).clips
    expected_events = [*sorted([*EVENTS[:-1], undrawn_event]), approximate_event(4.5, 4.75, "owl")]
    assert list(map(tuple, clip.events)) == expected_events


def test_keys_delete_and_retime_single_events(events_page, table_path):
    for key in ["e", "e", "Delete", "e", "["]:
        events_page.keyboard.press(key)
    assert accept_events(events_page, table_path) == [(0.9, 2.125, "frog"), *SHORT_CALLS[1:]]


def test_number_key_without_selection_removes_only_its_class(events_page, table_path):
    events_page.keyboard.press("2")
    assert accept_events(events_page, table_path) == [OTHER_CALL]


@pytest.mark.parametrize(("key", "is_same_server"), [("Enter", True), ("s", True), ("x", False)])
def test_stale_tab_cannot_replace_correction(open_page, tabs, table_path, key, is_same_server):
    page = open_page()
    stale_page = load_page(tabs[1], page.url) if is_same_server else open_page(tab_index=1)
    page.keyboard.press("1")
    expect_progress(page, 2, 1)
    stale_page.evaluate("window.dispatchEvent(new Event('focus'))")
    expect_progress(stale_page, 1, 1)
    stale_page.keyboard.press(key)
    expect(stale_page.locator("#error")).to_contain_text("Not saved")
    expect(stale_page.locator("#decision")).to_have_text("corrected: frog")
    assert read_column(table_path, "label") == ["frog"]
    stale_page.keyboard.press("3")
    expect_progress(stale_page, 2, 1)
    assert read_column(table_path, "label") == ["wren"]


def test_undo_cannot_delete_other_tabs_correction(open_page, tabs, table_path):
    page = open_page()
    page.keyboard.press("Enter")
    expect_progress(page, 2, 1)
    other_page = load_page(tabs[1], page.url)
    other_page.keyboard.press("ArrowLeft")
    other_page.keyboard.press("1")
    expect_progress(other_page, 2, 1)
    page.keyboard.press("u")
    expect(page.locator("#error")).to_contain_text("Not saved")
    expect(page.locator("#undo")).to_be_disabled()
    assert read_column(table_path, "label") == ["frog"]


def test_undo_reverts_successive_decisions_on_one_item(open_page, table_path):
    page = open_page()
    for key in ["1", "ArrowLeft", "3", "u"]:
        page.keyboard.press(key)
    expect(page.locator("#decision")).to_have_text("corrected: frog")
    page.keyboard.press("u")
    expect_progress(page, 1, 0)
    assert read_column(table_path, "label") == []


def test_keys_work_after_click_on_player(open_page):
    page = open_page()
    for decided_count, x in enumerate([20, 200], start=1):  # The play button, then the timeline
        expect(page.locator("#player")).to_have_js_property("readyState", 4)
        page.locator("#player").click(position={"x": x, "y": 18})
        page.keyboard.press("Enter")
        expect_progress(page, decided_count + 1, decided_count)


def test_playback_speed_applies_to_next_item(open_page):
    page = open_page()
    page.locator("#speed").click()
    page.keyboard.press("Enter")
    expect_progress(page, 2, 1)
    expect(page.locator("#player")).to_have_js_property("readyState", 4)
    expect(page.locator("#player")).to_have_js_property("playbackRate", 0.5)


@pytest.mark.parametrize(("task", "expected_label"), [("classes", "bat"), ("tags", "bat;owl")])
def test_accept_button_saves_typed_label_for_its_item(open_page, table_path, task, expected_label):
    page = open_page(task)
    type_label(page, "bat")
    page.locator("#accept").click()
    expect_progress(page, 2, 1)
    expect(page.locator("#typed")).to_have_value("")
    assert read_column(table_path, "label") == [expected_label]


def test_spreadsheet_error_text_is_saved_as_label(open_page, table_path):
    page = open_page()
    type_label(page, "#N/A")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect_progress(page, 3, 2)
    assert read_column(table_path, "label") == ["#N/A", "owl"]


def test_double_click_decides_one_item(open_page, table_path):
    page = open_page()
    page.locator("#accept").dblclick(delay=100)
    page.keyboard.press("x")
    expect(page.locator("#count")).to_contain_text("Item 3")
    assert read_column(table_path, "decision") == ["accepted", "discarded"]


def test_number_keys_are_constant_with_many_classes(open_page, audio_path, table_path):
    classes = [f"class{index:02}" for index in range(40)]
    items = [create_item(audio_path, index, index + 1, classes[-index]) for index in range(1, 4)]
    page = open_page(items=items, classes=classes)
    for _ in items:
        page.keyboard.press("9")
    expect(page.locator("#finished")).to_be_visible()
    assert read_column(table_path, "label") == ["class39"] * 3


def test_typing_active_tag_leaves_it_on(open_page, table_path):
    page = open_page("tags")
    type_label(page, "OWL")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect_progress(page, 2, 1)
    assert read_column(table_path, "label") == ["owl"]


def test_navigation_keeps_unsaved_tags_and_text_with_their_item(open_page, table_path):
    page = open_page("tags")
    page.keyboard.press("1")
    type_label(page, "bat")
    page.locator("#next").click()
    expect(page.locator("#unsaved")).to_contain_text("item 1")
    for key in ["Enter", "ArrowLeft", "ArrowLeft", "Enter"]:
        page.keyboard.press(key)
    expect_progress(page, 3, 2)
    assert read_column(table_path, "label") == ["owl", "bat;frog;owl"]


def test_key_hints_have_wcag_aa_contrast(events_page):
    styles = events_page.locator("kbd:not(:disabled *)").evaluate_all(
        """(hints) => hints.map((hint) => [
          getComputedStyle(hint).color,
          getComputedStyle(hint.closest("button, body")).backgroundColor,
          getComputedStyle(hint).opacity,
        ])"""
    )

    def compute_luminance(color):
        channels = np.array(re.findall(r"\d+", color), float) / 255
        linear = np.where(
            channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4
        )
        return linear @ [0.2126, 0.7152, 0.0722]

    assert {opacity for *_, opacity in styles} == {"1"}
    for *colors, _ in styles:
        darker, lighter = sorted(map(compute_luminance, colors))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5


@contextmanager
def serve_review(*arguments, **options):
    """Run `asc_pipeline.review` in a thread, and yield its URL."""
    servers = Queue()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            asc_pipeline.review,
            *arguments,
            **options,
            ready=lambda server, _: servers.put(server),
            progress=False,
        )
        future.add_done_callback(lambda _: servers.put(None))
        server = servers.get() or future.result()
        try:
            yield server.url
        finally:
            server.shutdown()


def test_corrections_survive_restart_and_improve_retraining(
    run, frozen_recipe, store, tabs, tmp_path, table_path
):
    data = write_class_directories(tmp_path / "data", 8)
    (data / "low/0-0.wav").rename(data / "high/a.wav")
    (data / "middle/0-0.wav").rename(data / "low/b.wav")
    initial_result = run(data, overrides=BAND_OVERRIDES)
    suspects = asc_pipeline.suggest("test", store=store, top=2).suggestions
    assert {(suspect.path, suspect.predicted) for suspect in suspects} == {
        ("high/a.wav", "low"),
        ("low/b.wav", "middle"),
    }
    keys = [str(1 + initial_result.classes.index(suspect.predicted)) for suspect in suspects]
    options = {"store": store, "labels": table_path, "top": 4}

    with serve_review("test", **options) as url:
        page = load_page(tabs[0], url)
        expect(page.locator("#frequencies")).to_contain_text("4 kHz")
        page.keyboard.press("Space")
        expect(page.locator("#player")).to_have_js_property("ended", True)
        page.keyboard.press(keys[0])
        type_label(page, MARKUP_LABEL)
        page.keyboard.press("Enter")
        expect_progress(page, 3, 2)
        expect(page.locator("#labels button").last).to_contain_text(MARKUP_LABEL)
        assert read_column(table_path, "label") == [suspects[0].predicted, f"'{MARKUP_LABEL}"]
        dataset = load_dataset(DatasetSource(data, labels=[table_path]), labelled=True)
        assert MARKUP_LABEL in dataset.classes
    with serve_review("test", **options) as url:
        load_page(page, url)
        page.keyboard.press("u")
        expect(page.locator("#path")).to_have_text(suspects[1].path)
        for key in [keys[1], "Enter", "s"]:
            page.keyboard.press(key)
        expect_progress(page, 4, 4)

    assert read_column(table_path, "decision") == ["corrected", "corrected", "accepted", "skipped"]
    plan = asc_pipeline.plan(
        data,
        recipe=frozen_recipe,
        overrides=BAND_OVERRIDES,
        store=store,
        name="test",
        labels=table_path,
    )
    assert "2 relabelled" in plan.reasons["svm"][0]
    assert (
        initial_result.accuracy
        < run(data, overrides=BAND_OVERRIDES, labels=table_path).accuracy
        == 1
    )
