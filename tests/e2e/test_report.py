"""A run's report in Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.scenes import BAND_OVERRIDES, write_tagged_dataset, write_tone

UNSAFE_LABELS = ["<script>document.write('<p id=ran>')</script>", "=1+1", "cafe/restaurant"]
PHONE_WIDTH = 390


@pytest.fixture(scope="module")
def page():
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("there is no chromium or google-chrome on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-quic"])
        yield browser.new_page(viewport={"width": PHONE_WIDTH, "height": 800})


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


def assert_scores_fit_viewport(page):
    right_edges = page.locator(".figures b, td.bar, #classes td:last-child").evaluate_all(
        "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    )
    assert 0 < max(right_edges) <= PHONE_WIDTH
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH


@pytest.mark.parametrize("class_count", [2, 15, 50])
def test_render_report_for_classes_shows_every_class_as_text(
    run, trained_recipe, frozen_recipe, tmp_path, page, class_count
):
    labels = [*UNSAFE_LABELS, *(f"scene {index}" for index in range(class_count))][:class_count]
    rows = [
        f"{write_tone(tmp_path / f'{index}.wav', 'low', index).name},{labels[index % class_count]}"
        for index in range(6 * class_count)
    ]
    (tmp_path / "clips.csv").write_text("\n".join(["path,label", *rows, "<i>gone.wav,a"]))
    result = run(
        tmp_path / "clips.csv", recipe=trained_recipe if class_count == 15 else frozen_recipe
    )

    page.goto(Path(result.report).as_uri())

    assert page.locator("script, #ran, i, link, [src^=http]").count() == 0
    assert sorted(get_texts(page, "#classes td:first-child span")) == sorted(labels)
    assert get_texts(page, "#accuracy") == [f"{result.accuracy:.1%}"]
    counts = [int(text or 0) for text in get_texts(page, ".matrix td")]
    assert (len(counts), sum(counts)) == (class_count**2, 6 * class_count)
    assert page.locator("#mistakes img").count() > 0
    assert "<i>gone.wav" in page.inner_text("body")
    assert bool(page.locator("polyline").count()) == (class_count == 15)
    assert_scores_fit_viewport(page)


def test_render_report_for_tags_shows_confusions_and_rare_class_first(run, tmp_path, page):
    table = write_tagged_dataset(tmp_path / "tagged")
    rare_label = "rare_" + "x" * 60
    table.write_text(table.read_text().replace("\n7.wav,high;", f"\n7.wav,{rare_label};"))
    result = run(table, overrides=BAND_OVERRIDES)

    page.goto(Path(result.report).as_uri())

    assert get_texts(page, "#classes td:first-child span")[0] == rare_label
    assert get_texts(page, "#classes .rare") == ["1 example; needs more"]
    assert get_texts(page, "#confusions td") == [rare_label, "high", "1"]
    assert f"{100 * result.mean_of_folds:.1f}" in page.inner_text("#pooling")
    assert_scores_fit_viewport(page)
