import pytest

from asc_pipeline.storage.filesystem import urls


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://KEY:ab/cd@bucket/a.wav", "s3://bucket/a.wav"),
        ("https://me:secret@example.org/a.wav?signature=1", "https://example.org/a.wav"),
        ("http://example.org:8000/a@b.wav", "http://example.org:8000/a@b.wav"),
        ("s3://bucket/12:30@site?.wav", "s3://bucket/12:30@site?.wav"),
        (
            "abfs://clips@acct.dfs.core.windows.net/a.wav",
            "abfs://clips@acct.dfs.core.windows.net/a.wav",
        ),
    ],
)
def test_redact_url_removes_credentials(url, expected):
    assert urls.redact_url(url) == expected
