"""Column roles, and the values of spreadsheet cells."""

import datetime
import zipfile

import openpyxl
import pandas
import pytest

from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.datasets.splits.folds import create_folds
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.recipe import FoldsConfig

EXPECTED_RANGES = [("dog", 1, 4), ("rain", 6, 9)]


@pytest.fixture
def load(tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.wav").touch()

    def load_table(content=None, name="t.csv", **options):
        if isinstance(content, openpyxl.Workbook):
            content.save(tmp_path / (name := "t.xlsx"))
        elif content:
            (tmp_path / name).write_text(content)
        return load_dataset(DatasetSource(tmp_path / name, **options), labelled=True)

    return load_table


def list_ranges(dataset):
    return [(clip.label, clip.start, clip.end) for clip in dataset.clips]


def build_workbook(*rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


@pytest.mark.parametrize(
    ("headings", "first", "second"),
    [
        *(
            (headings, "1,4", "6,9")
            for headings in (
                "start_time,stop_time",
                "Start time (sec),End time (sec)",
                "Begin Time (s),End Time (s)",
                "start,offset",
                "onset_s,offset_s",
                "startSeconds,endSeconds",
                "t_min,t_max",
                "from,to",
                "start_timestamp,end_timestamp",
                "Start of clip (s),End of clip (s)",
            )
        ),
        *((h, "1,3", "6,3") for h in ("start,duration", "offset,duration", "onset,Length (s)")),
        ("start (min:sec),end (mm:ss.ms)", "0:01,0:04.0", "0:06,0:09.0"),
        ("start_time,end_time,start_sample,end_sample", "1,4,8,32", "6,9,48,72"),
        ("start_ms,end_ms", "1000,4000", "6000,9000"),
        ("Start [ms],Duration [s]", "1000,3", "6000,3"),
        ("start,end", "1000 ms,4 s", "0.1 min,0:09"),
        ("start,end,duration", "1,4,600", "6,9,600"),
    ],
)
def test_load_dataset_reads_times_under_common_headings(load, headings, first, second):
    dataset = load(f"path,label,{headings}\na.wav,dog,{first}\na.wav,rain,{second}")
    assert list_ranges(dataset) == EXPECTED_RANGES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label,start,ende\na.wav,dog,1,4", "'start' gives each clip's start, but no column"),
        ("path,label,offset\na.wav,dog,1", "no column gives its end"),
        ("path,label,start_sample,end_sample\na.wav,dog,1,4", "counts sample"),
        ("path,label,von,bis\na.wav,dog,1,4\na.wav,dog,6,9", "--column start=von --column end=bis"),
        ("path,label,von,end\na.wav,dog,1,4\na.wav,dog,6,9", "--column start=von"),
        ("path,class,species\na.wav,Aves,wren", "'class' and 'species' could each be the label"),
        ("path,label,start,end\na.wav,dog,00.01.30,00.01.40", "expected a time"),
        ("path,label\na.wav,#N/A", "cell B2 holds the error #N/A"),
        ('path,label,group\na.wav,a,x\nb.wav,a,""""', "cell C3 says"),
    ],
)
def test_load_dataset_refuses_ambiguous_columns(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


COMPETITION_TABLE = "primary_label,class_name,url,filename,duration\ndog,Mammalia,page,a.wav,10"


def test_load_dataset_reports_detected_columns(load):
    assert load(COMPETITION_TABLE).columns == {"path": "filename", "label": "primary_label"}


def test_chosen_heading_ignores_case_and_punctuation(load):
    assert load(COMPETITION_TABLE, columns=["label=Class Name"]).clips[0].label == "Mammalia"


def test_chosen_headings_may_be_in_any_language(load):
    columns = {"path": "Datei", "label": "Art", "start": "von", "end": "bis"}
    dataset = load("Datei,Art,von,bis\na.wav,dog,1,4", columns=columns)
    assert list_ranges(dataset) == EXPECTED_RANGES[:1]


def test_empty_end_heading_extends_clips_to_end_of_file(load):
    dataset = load("path,label,start\na.wav,dog,1", columns=["end="])
    assert list_ranges(dataset) == [("dog", 1, None)]


def test_absent_chosen_heading_is_refused(load):
    with pytest.raises(InputError, match="no column 'kind'"):
        load(COMPETITION_TABLE, columns=["label=kind"])


def test_chosen_column_takes_precedence_over_detected_column(load):
    dataset = load("path,label,start,end,len\na.wav,dog,1,3600,3", columns=["duration=len"])
    assert list_ranges(dataset) == EXPECTED_RANGES[:1]


def test_clock_times_and_years_are_not_offsets(load):
    text = "path,label,from,recording_start,annotator,year\n"
    text += "a.wav,dog,web,06:00,1,2024\na.wav,dog,web,06:00,2,2025"
    assert list_ranges(load(text)) == [("dog", None, None)]


def test_heading_in_hours_and_minutes_sets_unit(load):
    assert load("path,label,start (hh:mm),end (hh:mm)\na.wav,a,1:30,1:31").clips[0].start == 5400


def test_load_dataset_reads_json_lines(load):
    lines = '{"file_name": "a.wav", "label": "dog"}\n\n{"label": 7, "file_name": "b.wav"}\n'
    assert [clip.label for clip in load(lines, "metadata.jsonl").clips] == ["dog", "7"]


def test_skipped_row_location_includes_time_range(load):
    (skipped,) = load("path,label,start,end\na.wav,dog,1,4\na.wav,,6,9").skipped
    assert skipped.location == "a.wav, 6–9 s (row 3)"


def test_merged_cell_applies_to_every_spanned_row(load):
    workbook = build_workbook(
        ["path", "label", "group"],
        ["a.wav", "dog", "x"],
        ["b.wav"],
        ["c.wav", "rain", "y"],
        ["d.wav", "dog"],
    )
    for span in ("B2:B3", "C2:C3", "C4:C5"):
        workbook.active.merge_cells(span)
    labels_and_groups = [(clip.label, clip.group) for clip in load(workbook).clips]
    assert labels_and_groups == [("dog", "x"), ("dog", "x"), ("rain", "y"), ("dog", "y")]


@pytest.mark.parametrize(("heading", "by"), [("group", None), ("site", "site")])
def test_create_folds_refuses_partly_empty_group_column(load, heading, by):
    text = f"path,label,{heading}\na.wav,dog,x\nb.wav,dog,\nc.wav,rain,y\nd.wav,rain,"
    with pytest.raises(InputError, match=rf"'{heading}' is empty in 2 rows \(3, 5\)"):
        create_folds(load(text, group_by=by), FoldsConfig())


@pytest.mark.parametrize(
    ("cell", "message"),
    [("#REF!", "C2 holds the error #REF!"), ("=A1*2", "C2 is a formula with no value")],
)
def test_invalid_cell_is_refused_only_in_used_column(load, cell, message):
    with pytest.raises(InputError, match=message):
        load(build_workbook(["path", "label", "start", "end"], ["a.wav", "dog", cell, 4]))
    assert len(load(build_workbook(["path", "label", "remark"], ["a.wav", "dog", cell])).clips) == 1


@pytest.mark.parametrize(
    ("value", "number_format", "seconds"),
    [
        (datetime.time(1, 30), "h:mm", 90),
        (datetime.time(0, 1, 30), "h:mm:ss", 90),
        (datetime.time(0, 2), "mm:ss", 120),
        (datetime.time(0, 1, 30, 500_000), "mm:ss.0", 90.5),
        (datetime.timedelta(hours=25, minutes=30), "[h]:mm:ss", None),  # As a typed 25:30 is kept
    ],
)
def test_time_cell_is_read_as_displayed(load, value, number_format, seconds):
    workbook = build_workbook(["path", "label", "start", "end"], ["a.wav", "dog", 0, value])
    workbook.active["D2"].number_format = number_format
    if seconds:
        assert load(workbook).clips[0].end == seconds
    else:
        with pytest.raises(InputError, match="hours and minutes, or minutes and seconds"):
            load(workbook)


def test_load_dataset_reads_ods_with_merged_and_repeated_cells(load, tmp_path):
    def format_row(*cells):
        return f"<t:table-row>{''.join(cells)}</t:table-row>"

    def format_cell(text, attributes=""):
        return f"<t:table-cell {attributes}><x:p>{text}</x:p></t:table-cell>"

    rows = [
        format_row(*map(format_cell, ("path", "label", "group", "start", "end"))),
        format_row(
            format_cell("a.wav"),
            format_cell("dog"),
            format_cell("x", 't:number-rows-spanned="2"'),
            format_cell("1,0", 'o:value="1"'),
            format_cell("4"),
        ),
        format_row(
            format_cell("a.wav"),
            format_cell("rain"),
            "<t:covered-table-cell/>",
            format_cell("6"),
            format_cell("00:00:09"),
        ),
        '<t:table-row t:number-rows-repeated="1000000"><t:table-cell/></t:table-row>',
        format_row('<t:table-cell t:number-columns-repeated="16383"/>', format_cell("stray")),
    ]
    namespaces = {"t": "table", "x": "text", "o": "office"}
    names = " ".join(
        f'xmlns:{k}="urn:oasis:names:tc:opendocument:xmlns:{v}:1.0"' for k, v in namespaces.items()
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr(
            "content.xml", f"<o:body {names}><t:table>{''.join(rows)}</t:table></o:body>"
        )
    dataset = load(name="t.ods")
    assert (list_ranges(dataset), [clip.group for clip in dataset.clips]) == (
        EXPECTED_RANGES,
        ["x", "x"],
    )


def test_load_dataset_reads_parquet_durations(load, tmp_path):
    times = {
        name: pandas.to_timedelta(at, "s") for name, at in (("start", [1, 6]), ("end", [4, 9]))
    }
    pandas.DataFrame({"path": "a.wav", "label": ["dog", "rain"]} | times).to_parquet(
        tmp_path / "t.parquet"
    )
    assert list_ranges(load(name="t.parquet")) == EXPECTED_RANGES


def test_load_dataset_reads_real_irregular_tables(real_data_directory):
    def load_table(name):
        return load_dataset(
            DatasetSource(real_data_directory / "troubles/tables" / name), labelled=True
        )

    for name in ("stop-time.csv", "duration.csv", "milliseconds.csv"):
        assert list_ranges(load_table(name)) == EXPECTED_RANGES
    for name in ("competition.csv", "metadata.jsonl"):
        assert list_ranges(load_table(name)) == [("dog", None, None)]
    assert list_ranges(load_table("typed-minutes.xlsx"))[0][1:] == (1, 4)
    groups = [clip.group for clip in load_table("merged-groups.xlsx").clips]
    assert sorted(map(groups.count, set(groups))) == [2, 2]
    with pytest.raises(InputError, match=r"cell [A-Z]\d holds the error"):
        load_table("error-cell.xlsx")
