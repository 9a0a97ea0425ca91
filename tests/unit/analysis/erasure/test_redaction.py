import pytest

from asc_pipeline.analysis.erasure.redaction import Redactor

CONTENT_HASH = "0123456789abcdef" * 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Skipped dog/a 1.wav.", True),
        ("dog/a 1.wav, 1-4 s", True),
        (f"{CONTENT_HASH}/0.0/None", True),
        ("hotdog/a 1.wav", False),
        ("site/dog/a 1.wav", False),
        ("dog/a 1.wav.flac", False),
        ("dog/a 11.wav", False),
    ],
)
def test_has_mention_matches_only_entire_paths(text, expected):
    assert Redactor(["dog/a 1.wav"], {CONTENT_HASH}).has_mention(text) is expected


def test_redact_html_removes_elements_with_an_escaped_name():
    retained = "<figure><img src='b'>b.wav</figure>"
    page = f"<figure><img src='a'>Tom&#39;s &amp; co.wav</figure>{retained}"
    assert Redactor(["Tom's & co.wav"], set()).redact_html(page) == retained


def test_redact_json_drops_keys_items_and_describing_objects():
    document = {
        "by_key": {"a.wav": 1, f"{CONTENT_HASH}@2": 2, "b.wav": 3},
        "items": ["a.wav#t=0,1", {"path": "a.wav"}, {"path": "b.wav"}],
    }
    expected = {"by_key": {"b.wav": 3}, "items": [{"path": "b.wav"}]}
    assert Redactor(["a.wav"], {CONTENT_HASH}).redact_json(document) == expected
