"""The rows that a review writes, and its refusal of stale decisions."""

import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest

from asc_pipeline import InputError
from asc_pipeline.web.review.messages import DecisionRequest
from asc_pipeline.web.review.session import StaleDecisionError
from tests.reviews import create_item, create_review, read_column, read_events

SOURCE = "/audio/a.wav"
ITEMS = [create_item(SOURCE, start, start + 1) for start in range(8)]
LEGACY_HEADER = (
    "path,start,end,label,decision,given,predicted,confidence,retimed,run,sample,draw,item,"
    "reviewed_at,notes"
)


@pytest.fixture
def table_path(tmp_path):
    return tmp_path / "labels.csv"


def save_decision(review, item_index, action="label", **fields):
    """Save a decision on the item's current revision, and return the new state."""
    revision = review.read_state().items[item_index].revision
    request = DecisionRequest(item=item_index, revision=revision, action=action, **fields)
    return review.save_decision(request)


def test_save_decision_writes_recording_identity(table_path):
    identity = {"content": "c0ffee", "fingerprint": "f00d", "group": "g1", "site": "north"}
    identity["time"] = "2026-05-01T06:30:00+02:00"
    review = create_review(table_path, [create_item(SOURCE, 0, 1, **identity)])
    save_decision(review, 0, labels=["owl"])
    assert {column: read_column(table_path, column)[0] for column in identity} == identity


def test_save_decision_is_complete_only_for_displayed_labels(table_path):
    review = create_review(table_path, ITEMS, "tags")
    save_decision(review, 0, labels=["bat"], offered_labels=["frog"])
    assert read_column(table_path, "complete_for") == ["bat;frog;owl"]


@pytest.mark.parametrize("action", ["label", "skip", "discard", None])
@pytest.mark.parametrize("has_revision", [True, False])
def test_save_decision_on_stale_revision_leaves_table_unchanged(table_path, action, has_revision):
    review = create_review(table_path, ITEMS)
    revision = review.read_state().items[0].revision if has_revision else None
    save_decision(review, 0, labels=["frog"])
    expected_bytes = table_path.read_bytes()
    request = DecisionRequest(item=0, revision=revision, action=action, labels=["owl"])
    with pytest.raises(StaleDecisionError):
        review.save_decision(request)
    assert table_path.read_bytes() == expected_bytes


def test_save_decision_is_stale_after_another_run_decides_same_range(table_path):
    review = create_review(table_path, ITEMS)
    revision = review.read_state().items[0].revision
    save_decision(create_review(table_path, ITEMS, run="birds@2"), 0, labels=["frog"])
    with pytest.raises(StaleDecisionError):
        review.save_decision(DecisionRequest(item=0, revision=revision, action="discard"))
    assert review.read_state().items[0].labels == ["frog"]


def test_concurrent_decisions_through_symlink_save_each_item_once(table_path):
    link_path = table_path.with_name("link.csv")
    link_path.symlink_to(table_path)
    reviews = [create_review(path, ITEMS) for path in (table_path, link_path)]
    with ThreadPoolExecutor(4) as executor:
        futures = [
            executor.submit(review.save_decision, DecisionRequest(item=index, action="skip"))
            for index in range(len(ITEMS))
            for review in reviews
        ]
    stale_count = sum(isinstance(future.exception(), StaleDecisionError) for future in futures)
    assert stale_count == len(read_column(table_path, "item")) == len(ITEMS)


def test_save_decision_adds_columns_to_legacy_table_and_keeps_its_cells(table_path):
    legacy_row = f"{SOURCE},20,21,frog,corrected,,owl,0.5,,old@1,,,i0,2026-01-01T00:00:00,faint"
    table_path.write_text(f"{LEGACY_HEADER}\n{legacy_row}\n")
    save_decision(create_review(table_path, ITEMS), 0, labels=["owl"])
    assert read_column(table_path, "label") == ["frog", "owl"]
    assert read_column(table_path, "notes") == ["faint", ""]
    assert read_column(table_path, "complete_for") == ["", "owl"]


def test_read_state_applies_retimed_legacy_row_to_its_class_only(table_path):
    item = create_item(SOURCE, 1, 2, events=[(1, 2, "owl"), (1.5, 3, "frog")])
    review = create_review(table_path, [item], "events")
    legacy_row = f"{SOURCE},1.2,2.5,owl,corrected,,owl,0.5,yes,birds@1,,,{review.item_ids[0]},x,"
    table_path.write_text(f"{LEGACY_HEADER}\n{legacy_row}\n")
    assert review.read_state().items[0].events == [(1.2, 2.5, "owl"), (1.5, 3, "frog")]


def test_event_in_two_items_keeps_latest_edit(table_path):
    items = [create_item(SOURCE, start, start + 2, events=[(2, 4, "owl")]) for start in (1, 3)]
    review = create_review(table_path, items, "events")
    for item_index, end in [(0, 4.1), (1, 4.2), (0, 4.3)]:
        state = save_decision(review, item_index, events=[(2, end, "owl")])
        assert [item.events for item in state.items] == [[(2, end, "owl")]] * 2


def test_read_state_ignores_header_case_and_unicode_form(table_path):
    review = create_review(table_path, [create_item("/audio/é.wav", 1, 2)], "events")
    expected_state = save_decision(review, 0, events=[(1, 1.5, "owl")])
    header, row = table_path.read_text("utf-8").splitlines()
    table_path.write_text(f"{header.upper()}\n{unicodedata.normalize('NFD', row)}\n", "utf-8")
    assert create_review(table_path, review.items, "events").read_state() == expected_state


def test_event_moved_out_of_item_range_stays_with_item(table_path):
    review = create_review(table_path, [create_item(SOURCE, 1, 2)], "events")
    assert save_decision(review, 0, events=[(3, 4, "owl")]).items[0].events == [(3, 4, "owl")]


def test_given_label_without_events_is_not_marked_complete(table_path):
    review = create_review(table_path, [create_item(SOURCE, 1, 2, label="frog")], "events")
    save_decision(review, 0, events=[], offered_labels=["frog", "owl"])
    assert (read_column(table_path, "complete_for"), read_events(table_path)) == (["owl"], [[]])


@pytest.mark.parametrize("label", ['say "a, b"', "=1+1", "é 鳥", "a\\b"])
def test_event_label_survives_table_round_trip(table_path, label):
    review = create_review(table_path, ITEMS, "events")
    item_state = save_decision(review, 0, events=[(0, 1, label)]).items[0]
    assert (item_state.events, item_state.decision) == ([(0, 1, label)], "corrected")


@pytest.mark.parametrize(
    "event", [(2, 1, "owl"), (-1, 1, "owl"), (0, 1, " "), (0, 1, "a;b"), (0, 1, "a\0")]
)
def test_save_decision_rejects_invalid_event(table_path, event):
    with pytest.raises(InputError):
        save_decision(create_review(table_path, ITEMS, "events"), 0, events=[event])
    assert not table_path.exists()


def test_table_not_written_by_review_is_rejected(table_path):
    table_path.write_text("path,label\n")
    with pytest.raises(InputError, match="never changed"):
        create_review(table_path, ITEMS)
