"""Run the manual's examples, and the scripts in flows/, on a few synthetic scenes."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import soundfile
from typer.testing import CliRunner

from asc_pipeline.cli.main import app
from asc_pipeline.datasets.loaders.synthetic import write_scenes
from asc_pipeline.experiments.recipes.loading import load_recipe
from tests.releases import RELEASE_COMMITS, extract_release

PROJECT_ROOT = Path(__file__).parents[2]
EXAMPLE_PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("prediction", "archive", "review", "python")),
]


def list_code_blocks(root, pages, language):
    """Return the code blocks in `language` of those `pages` that exist below `root`."""
    paths = [root / page for page in pages if (root / page).exists()]
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for path in paths for block in pattern.findall(path.read_text("utf-8"))]


@pytest.fixture
def example_directory(run, tmp_path, monkeypatch):
    """Write the `recordings` and `archive` that the examples use, in the working directory."""
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path / "recordings", recording_count=2, clips_per_recording=1)
    (tmp_path / "archive/pond").mkdir(parents=True)
    for hour, path in enumerate(tmp_path.glob("recordings/[bp]*/00-0.wav")):
        samples, sample_rate = soundfile.read(path)
        soundfile.write(f"archive/pond/20260501_0{hour}0000.WAV", samples[::-1], sample_rate)
    return tmp_path


def test_examples_of_this_version_and_every_release_succeed(example_directory, capsys):
    releases = [
        extract_release(version, example_directory / version) for version in RELEASE_COMMITS
    ]
    namespace = {}
    for root in (PROJECT_ROOT, *releases):
        for line in "".join(list_code_blocks(root, EXAMPLE_PAGES, "sh")).splitlines():
            arguments = shlex.split(line, comments=True)[1:]
            assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0, line
        exec("".join(list_code_blocks(root, EXAMPLE_PAGES, "python")), namespace)
    assert namespace["spectrum"].dims == ("frequency",)
    assert namespace["park"].shape == (4, 1, 128, 215)
    assert namespace["vectors"].shape == (2, 9216)

    for script, flow_name, *arguments in [
        ("experiment", "sweep", "recordings"),
        ("batch_prediction", "label_incoming", "city", "recordings", "out"),
    ]:
        runpy.run_path(str(PROJECT_ROOT / f"flows/{script}.py"))[flow_name].fn(*arguments)
    output = capsys.readouterr().out
    assert "recordings-fast-svm.c=100@1" in output
    assert "12 labelled" in output


def test_recipe_examples_load_and_run(example_directory, run):
    for block in list_code_blocks(PROJECT_ROOT, ["docs/recipes.md"], "(?:yaml|python)"):
        Path(block.split()[1]).write_text(block)  # Its first line is a comment with its file name.
    assert list(load_recipe("mine.yaml").branches) == ["stft", "cqt"]
    assert load_recipe("pcen.yaml").spectrograms["mfcc"].kind == "pcen"
    assert run("recordings", recipe="custom.yaml").headline == "own+pretrained/svm"


def test_relative_links_resolve():
    for page in [PROJECT_ROOT / "README.md", *PROJECT_ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
