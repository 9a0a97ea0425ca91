"""Tables of tags."""

import pytest


@pytest.mark.parametrize(
    "table",
    [
        "path,labels\n{a},owl;frog\n{b},Owl\n{c},",
        'path,Tags\n{a},"frog, owl"\n{b},owl\n{c},',
        "path,labels\n{a},\"['owl', 'frog']\"\n{b},['owl']\n{c},[]",
        "path,labels\n{a},owl\n{a},frog\n{b},owl\n{c},",
        "file;owl;frog;site\n{a};1;TRUE;x1\n{b};1.00;0.0e+00;x2\n{c};0;;x1",
    ],
)
def test_load_dataset_gives_same_tags_for_every_layout(load_with_audio, table):
    content = table.format(**{stem: f"audio/{stem}.WAV" for stem in "abc"})
    dataset = load_with_audio({"t.csv": content}, "t.csv")
    tags_by_clip = [sorted(tag.lower() for tag in clip.tags) for clip in dataset.clips]
    assert (dataset.task, tags_by_clip) == ("tags", [["frog", "owl"], ["owl"], []])


def test_mostly_empty_text_column_is_not_a_class(load_with_audio):
    comments = ["windy", "", "", "", "", ""]
    rows = "".join(f"audio/a.WAV,1,0,{comment}\naudio/b.WAV,0,1,\n" for comment in comments)
    dataset = load_with_audio({"t.csv": f"path,owl,frog,notes\n{rows}"}, "t.csv")
    assert dataset.classes == ["frog", "owl"]
