"""Decide which of a table's columns is the path, the label, the group and each time."""

import re
from collections.abc import Iterator, Mapping, Sequence

from asc_pipeline.datasets.tabular import durations
from asc_pipeline.errors import InputError

# The headings of each role, without case, spaces or punctuation. An earlier pattern takes
# precedence over a later one. Two columns of the same rank are ambiguous.
HEADING_PATTERNS = {
    "path": [
        "path",
        "(audio|slice|sound|wav)?file(name|path)?|audio(path)?|(rel|relative|full|wav)path|fname",
        "url|uri|recording|clip|wav",
    ],
    "label": [
        "label",
        "primarylabel",
        "(scene|class|event|true|manual|species)label|class(name)?|category|scene|labels|species",
        "labelname|annotation|commonname|target|tags?",
    ],
    "group": ["group", "group(id|name)|identifier|recordingid|srcfile"],
    "fold": ["fold", "(cv|k|test)fold|fold(id|no|number)"],
    "split": ["split"],
}
_TIME_TEMPLATE = (
    "(?:time|t|clip|segment|seg|event|call|selection|label)?(?:%s)(?:time|pos|position|offset)?"
    f"(?:in)?(?:{'|'.join(durations.SECONDS_PER_UNIT)}|h?h?mmss)?"
)
HEADING_PATTERNS |= {
    "start": ["start", _TIME_TEMPLATE % "start|onset|begin|beginning"],
    "end": ["end", _TIME_TEMPLATE % "end|stop|finish"],
    "duration": [_TIME_TEMPLATE % "duration|dur|length|delta"],
    "offset": [_TIME_TEMPLATE % "offset"],  # An end beside a start, and otherwise a start
}
# The fallback: a heading with one of these words, above cells that are offsets in a file.
TIME_KEYWORD_PATTERNS = {
    "start": re.compile(r"\b(?:start|begin|onset)|^(?:from|[tx] ?min|t0)\b"),
    "end": re.compile(r"\b(?:end|stop|finish)(?:time|s|ing)?\b|^(?:to|until|[tx] ?max|t1)\b"),
}
NON_OFFSET_PATTERN = re.compile(
    r"\b(?:date|year|month|day|clock|utc|local|recording|deployment|survey|freq|frequency|k?hz"
    r"|lat|latitude|lon|longitude|temp|temperature)\b"
)
MAX_OFFSET_SECONDS = 72 * 3600  # A larger value is more likely a timestamp.
MAX_HEADING_LENGTH = 200
ROLES = [role for role in HEADING_PATTERNS if role != "offset"]
TIME_ROLES = ("start", "end", "duration", "offset")
COMPILED_PATTERNS = {
    role: [re.compile(pattern) for pattern in patterns]
    for role, patterns in HEADING_PATTERNS.items()
}

# The user's choice of columns: headings by role, or `ROLE=HEADING` strings.
ColumnMapping = Mapping[str, str] | Sequence[str]


def normalize_heading(heading: str) -> str:
    """Return `heading` in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())


def get_heading_role(heading: str) -> str | None:
    """Return the role that `heading` usually has, or None."""
    normalized_heading = normalize_heading(heading[:MAX_HEADING_LENGTH])
    for role, patterns in COMPILED_PATTERNS.items():
        if any(pattern.fullmatch(normalized_heading) for pattern in patterns):
            return role
    return None


def parse_column_mapping(column_mapping: ColumnMapping) -> dict[str, str]:
    """Return the chosen heading of each role. An empty heading disables its role.

    Raises:
        InputError: A role is unknown.
    """
    pairs = (
        column_mapping.items()
        if isinstance(column_mapping, Mapping)
        else (assignment.partition("=")[::2] for assignment in column_mapping)
    )
    chosen_headings = {role.strip().casefold(): heading.strip() for role, heading in pairs}
    if unknown_roles := chosen_headings.keys() - set(ROLES):
        raise InputError(
            f"Expected --column ROLE=HEADING with a role of {', '.join(ROLES)}, "
            f"got {min(unknown_roles)!r}."
        )
    return chosen_headings


def score_header(row: list[str], chosen: Mapping[str, str]) -> int:
    """Count the roles that `row` would fill as the header, or return 0 if it has no path.

    `chosen` holds the user's heading for some roles.
    """
    role_by_heading = {normalize_heading(heading): role for role, heading in chosen.items()}
    roles = {
        role_by_heading.get(normalize_heading(cell[:MAX_HEADING_LENGTH])) or get_heading_role(cell)
        for cell in row
        if cell
    } - {None}
    return len(roles) if "path" in roles else 0


def find_columns(
    header: list[str], sample_rows: list[list[str]], chosen_headings: Mapping[str, str]
) -> dict[str, int]:
    """Return the column index of each role that the table has.

    Args:
        header: The table's headings.
        sample_rows: Its first rows, which distinguish offsets from dates and text.
        chosen_headings: The user's heading for some roles. These take precedence.

    Raises:
        ValueError: A chosen heading is absent, or the columns are ambiguous.
    """
    columns = {
        role: _find_heading(header, heading) for role, heading in chosen_headings.items() if heading
    }
    if chosen_headings.get("end") and chosen_headings.get("duration"):
        raise ValueError("--column names both an end and a duration. Name one")
    for role in (role for role in COMPILED_PATTERNS if role not in chosen_headings):
        if role in ("end", "duration") and {"end", "duration"} & columns.keys():
            continue
        if role == "offset" and {"start", "end"} <= {*columns, *chosen_headings}:
            continue
        candidates = next(filter(None, _rank_candidates(role, header, sample_rows, columns)), [])
        if len(candidates) > 1 and (role != "duration" or "start" in columns):
            headings = " and ".join(repr(header[index]) for index in candidates)
            raise ValueError(
                f"{headings} could each be the {role}. Choose with --column {role}=HEADING"
            )
        if candidates:
            columns[role] = candidates[0]
    return _resolve_time_roles(columns, header, chosen_headings)


def _find_heading(header: list[str], heading: str) -> int:
    """Return the index of `heading`: as spelled, or else ignoring case and punctuation."""
    if heading in header:
        return header.index(heading)
    normalized_header = list(map(normalize_heading, header))
    if normalize_heading(heading) not in normalized_header:
        raise ValueError(f"there is no column {heading!r}; there are {', '.join(header)}")
    return normalized_header.index(normalize_heading(heading))


def _rank_candidates(
    role: str, header: list[str], sample_rows: list[list[str]], columns: Mapping[str, int]
) -> Iterator[list[int]]:
    """Yield the indices of the columns outside `columns` that fit `role`, best pattern first."""

    def list_cells(index: int) -> list[str]:
        return [row[index] for row in sample_rows if index < len(row) and row[index]]

    def has_dates(index: int) -> bool:
        return any(map(durations.DATE_PATTERN.match, list_cells(index)[:1]))

    free_indices = [index for index in range(len(header)) if index not in columns.values()]
    if role in TIME_ROLES:  # The date of a recording is not an offset in it.
        free_indices = [index for index in free_indices if not has_dates(index)]
    for pattern in COMPILED_PATTERNS[role]:
        yield [
            index for index in free_indices if pattern.fullmatch(normalize_heading(header[index]))
        ]
    if role in TIME_KEYWORD_PATTERNS and (role == "start" or "start" in columns):
        yield [
            index for index in free_indices if _has_offsets(role, header[index], list_cells(index))
        ]


def _has_offsets(role: str, heading: str, cells: list[str]) -> bool:
    """Return whether a column with an unusual heading could hold the offsets of `role`."""
    words = " ".join(durations.split_heading(heading[:MAX_HEADING_LENGTH]))
    if (
        not cells
        or not TIME_KEYWORD_PATTERNS[role].search(words)
        or NON_OFFSET_PATTERN.search(words)
    ):
        return False
    try:
        max_value = max(durations.parse_seconds(cell) or 0 for cell in cells)
    except ValueError:
        return False
    has_small_unit = bool(re.search(r"\b(?:ms|milli|sample|frame)", words))
    return max_value < MAX_OFFSET_SECONDS or has_small_unit


def _resolve_time_roles(
    matched_columns: Mapping[str, int], header: list[str], chosen_headings: Mapping[str, str]
) -> dict[str, int]:
    """Turn an `offset` column into a start or an end, and drop a redundant `duration`."""
    columns = dict(matched_columns)
    if (offset_index := columns.pop("offset", None)) is not None:
        role = "end" if "start" in columns else "start"
        is_role_taken = role in chosen_headings or (role == "end" and "duration" in columns)
        # `onset` and `offset` are a pair, which takes precedence over an inferred duration.
        has_onset = "start" in columns and "onset" in normalize_heading(header[columns["start"]])
        if not is_role_taken or (has_onset and "duration" not in chosen_headings):
            columns[role] = offset_index
    if "start" in columns and not {"end", "duration"} & {*columns, *chosen_headings}:
        raise ValueError(
            f"{header[columns['start']]!r} gives each clip's start, but no column gives its end. "
            "Name one with --column end=HEADING or duration=HEADING. If clips run to the end of "
            "their files, pass --column end=; if it is not an offset in the file, --column start="
        )
    is_file_duration = "start" not in columns and "duration" not in chosen_headings
    if "end" in columns or is_file_duration:
        columns.pop("duration", None)
    return columns
