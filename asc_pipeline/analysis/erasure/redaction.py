"""Remove the names and content hashes of recordings from text, JSON and HTML."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from typing import Any

from asc_pipeline.inference.batch.entries import RANGE_SEPARATOR
from asc_pipeline.schemas.keys import digest_bytes

HASH_PATTERN = re.compile(r"[0-9a-f]{32}")
# A maximal sequence of the characters that may continue a path, without a sentence's full stop
TOKEN_PATTERN = re.compile(r"[\w./~-]*[\w/~-]")
# The fields by which a JSON object refers to the recording that it describes
IDENTIFYING_FIELDS = ("path", "source", "url", "content")
ELEMENT_PATTERN = re.compile(r"<(figure|tr)\b.*?</\1>", re.DOTALL)


class Redactor:
    """Finds and removes `names` and `content_hashes`. A name matches only as an entire path."""

    def __init__(self, names: Iterable[str], content_hashes: Set[str]) -> None:
        self.names, self.content_hashes = frozenset(names) - {""}, content_hashes
        # Indexing each name by its last token keeps a search linear in the length of the text.
        self._names_by_token: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for name in sorted({*self.names, *content_hashes}, key=len, reverse=True):
            for spelling in {name, _escape_html(name)}:
                if tokens := list(TOKEN_PATTERN.finditer(spelling)):
                    self._names_by_token[tokens[-1][0]].append((spelling, tokens[-1].start()))

    def has_hash(self, text: str) -> bool:
        """Return whether `text` contains any of the content hashes."""
        return not self.content_hashes.isdisjoint(HASH_PATTERN.findall(text))

    def has_mention(self, text: str) -> bool:
        """Return whether `text` contains any of the names or content hashes."""
        return self.has_hash(text) or any(self._iterate_mentions(text))

    def redact_text(self, text: str) -> str:
        """Replace each mention with a placeholder, which differs between names to keep groups."""
        pieces, position = [], 0
        for start, stop in self._iterate_mentions(text):
            if start >= position:
                digest = digest_bytes(text[start:stop].encode(errors="replace"))
                pieces += [text[position:start], f"[purged-{digest[:4]}]"]
                position = stop
        return "".join([*pieces, text[position:]])

    def redact_json(self, value: Any) -> Any:
        """Return `value` without the entries that refer to a recording, and with redacted text."""
        if isinstance(value, dict):
            return {
                key: self.redact_json(child)
                for key, child in value.items()
                if not self._is_reference(key)
                and not (isinstance(child, dict) and self._is_reference(child))
            }
        if isinstance(value, list):
            return [self.redact_json(child) for child in value if not self._is_reference(child)]
        return self.redact_text(value) if isinstance(value, str) else value

    def redact_html(self, page: str) -> str:
        """Return a report without the figures and table rows that name a recording."""
        return self.redact_text(
            ELEMENT_PATTERN.sub(lambda match: "" if self.has_mention(match[0]) else match[0], page)
        )

    def _is_reference(self, value: object) -> bool:
        """Return whether `value` is a name, a key with a content hash, or an object with either."""
        if isinstance(value, dict):
            return any(self._is_reference(value.get(field)) for field in IDENTIFYING_FIELDS)
        return isinstance(value, str) and (
            value.partition(RANGE_SEPARATOR)[0] in self.names or self.has_hash(value)
        )

    def _iterate_mentions(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and stop index of each name or content hash in `text`."""
        for token in TOKEN_PATTERN.finditer(text):
            for spelling, token_offset in self._names_by_token.get(token[0], ()):
                start = token.start() - token_offset
                is_suffix = start > 0 and TOKEN_PATTERN.match(text[start - 1 : start])
                if start >= 0 and text.startswith(spelling, start) and not is_suffix:
                    yield start, start + len(spelling)
                    break


def _escape_html(text: str) -> str:
    """Escape `text` as Jinja does."""
    return html.escape(text, quote=False).replace('"', "&#34;").replace("'", "&#39;")
