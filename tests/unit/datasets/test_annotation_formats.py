import json
import unicodedata

import pytest

from asc_pipeline import InputError
from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from tests.scenes import write_tone

RAVEN = "Selection\tView\tBegin Time (s)\tEnd Time (s)"
EXPECTED = ((1, 2.25, "owl"), (2.5, 3, "frog"))
REGIONS = [{"start": s, "end": e, "channel": 0, "labels": [label]} for s, e, label in EXPECTED]
REGION_CELL = '"' + json.dumps(REGIONS).replace('"', '""') + '"'
KALEIDOSCOPE = (
    "INDIR,FOLDER,IN FILE,OFFSET,DURATION,MANUAL ID\nD:\\x,north,a.wav,1.0,1.25,owl\n"
    "D:\\x,north,a.wav,2.5,0.5,frog\nD:\\x,north,a.wav,0,0.5,Noise\n"
)
LABEL_STUDIO = f"annotation_id,audio,label\n1,/data/upload/1/0a1b2c3d-a.wav,{REGION_CELL}\n"


@pytest.fixture
def load_files(tmp_path):
    for name in "abc":
        write_tone(tmp_path / f"north/{name}.wav", "low", ord(name), seconds=3)

    def load(files, path="", **options):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return load_dataset(DatasetSource(tmp_path / path, **options), labelled=True)

    return load


def get_events(dataset):
    return {clip.path[-5]: clip.events for clip in dataset.clips}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("north/a.csv", "1.000,2.250,400,900,owl\n2.500,3.000,2500,3100,frog\n"),
        (
            "north/a.BirdNET.results.csv",
            "Start (s),End (s),Scientific name,Common name,Confidence,File\n"
            "1.0,2.25,Strix,owl,0.9,a.wav\n2.5,3,Rana,frog,0.9,a.wav\n",
        ),
        ("north/a.csv", "1.0, 2.25, 400, 900, owl\n2.5, 3.0, 2500, 3100, frog\n"),
        ("cluster.csv", KALEIDOSCOPE),
        ("project.csv", LABEL_STUDIO),
        *(
            (
                "north/a.txt",
                f"{RAVEN}\tNotes\tSpecies\n1\tS\t1\t2.25\t{first}\towl\n2\tS\t2.5\t3\t{second}\tfrog\n",
            )
            for first, second in [('"faint', ""), ('"', '"'), ('"two\nlines"', '"a ""b"""')]
        ),
    ],
)
def test_load_dataset_reads_each_format_as_the_same_events(load_files, name, text):
    assert get_events(load_files({name: text})) == {"a": EXPECTED}
    assert get_events(load_files({}, name)) == {"a": EXPECTED}


@pytest.mark.parametrize("task", ["classes", "tags"])
@pytest.mark.parametrize("text", [KALEIDOSCOPE, LABEL_STUDIO])
def test_load_dataset_converts_clip_tables_to_the_requested_task(load_files, text, task):
    dataset = load_files({"table.csv": text}, "table.csv", task=task)
    assert (dataset.task, dataset.classes) == (task, ["frog", "owl"])


def test_load_dataset_reads_label_studio_choices_as_tags(load_files):
    text = 'audio,label\nnorth/a.wav,"{""choices"": [""owl"", ""frog""]}"\nnorth/b.wav,owl\n'
    dataset = load_files({"table.csv": text}, "table.csv")
    assert [clip.tags for clip in dataset.clips] == [("frog", "owl"), ("owl",)]


def test_read_raven_treats_nocall_as_no_events(load_files):
    header = f"{RAVEN}\tCommon Name\n1\tS\t0\t3"
    dataset = load_files({"north/a.txt": f"{header}\towl", "north/b.txt": f"{header}\tnocall"})
    assert get_events(dataset) == {"a": ((0, 3, "owl"),), "b": ()}


def test_read_raven_splits_a_selection_over_every_file_that_it_covers(load_files):
    header = f"{RAVEN}\tBegin File\tEnd File\tFile Offset (s)\tSpecies"
    text = f"{header}\n1\tS\t12\t17\ta.wav\tc.wav\t2\towl"
    expected = {"a": ((2, 3, "owl"),), "b": ((0, 3, "owl"),), "c": ((0, 1, "owl"),)}
    assert get_events(load_files({"all.txt": text})) == expected


def test_load_dataset_matches_names_in_any_unicode_form(load_files, tmp_path):
    write_tone(tmp_path / unicodedata.normalize("NFD", "north/étang_d.wav"), "low", 0, seconds=3)
    assert get_events(load_files({"north/étang_d.txt": "1\t2\towl"})) == {"d": ((1, 2, "owl"),)}


def test_read_sonic_visualiser_rejects_an_ambiguous_region_layer(load_files):
    with pytest.raises(InputError, match="ambiguous"):
        load_files({"north/a.csv": "1.0,2,1.25,owl\n"})


def test_load_dataset_reads_a_negative_directory_as_absence(load_files, tmp_path):
    write_tone(tmp_path / "-north/d.wav", "high", 0, seconds=1)
    dataset = load_files({})
    (negative,) = (clip for clip in dataset.clips if clip.path.startswith("-"))
    assert (dataset.classes, negative.tags, negative.complete_for) == (["north"], (), ("north",))
    assert load_files({}, task="classes").classes == ["north"]
