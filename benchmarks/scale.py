"""Time large inputs, and a cluster."""

import os
import shutil
import sys

from benchmarks.harness import format_overrides, print_row, time_asc, time_command
from tests import scenes


def measure_directory_bytes(directory):
    """Return the total size of the files below `directory`."""
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def write_small_recipe(workspace):
    """Write a recipe of one small spectrogram and 64 frozen features, and return its options."""
    recipe_path = scenes.write_frozen_recipe(workspace.reset_path("recipe"))
    overrides = format_overrides("branches.stft=null", "spectrograms.mel.shift=128")
    return ["--recipe", recipe_path, *overrides]


def time_many_clips(workspace):
    """Time the patches of many short clips, at two sizes."""
    recipe_options = write_small_recipe(workspace)
    for clip_count in (workspace.scale_count(10_000), workspace.scale_count(100_000)):
        audio_directory = workspace.write_clips(clip_count, seconds=1, sample_rate=8000)
        arguments = ["features", audio_directory, *recipe_options]
        arguments += ["--store", workspace.reset_path("out")]
        print_row(f"features, {clip_count} one-second clips", time_asc(*arguments))
        print_row("  unchanged", time_asc(*arguments))


def time_many_rows(workspace):
    """Time PCA and the SVM on many rows, in a new process so that its memory can be measured."""
    row_count = workspace.scale_count(200_000)
    timing = time_command(sys.executable, "-m", "benchmarks.many_rows", row_count)
    print_row(f"PCA and SVM, {row_count} × 960", timing)


def time_large_training(workspace):
    """Time an epoch of a very narrow VGG over patches several times the size of the process."""
    clip_count, store_directory = workspace.scale_count(3000), workspace.reset_path("out")
    audio_directory = workspace.write_clips(clip_count, channel_count=2, encoding="PCM_24.wav")
    options = ["--recipe", "zheng2018-quick", "--store", store_directory]
    options += format_overrides(
        *("branches.stft=null", "branches.mfcc=null", "svm=null", "label_expansion=null"),
        *("spectrograms.cqt.shift=40", "branches.cqt.network.width=0.0625", "folds.count=20"),
        *("training.max_epochs=1", "training.patches_per_epoch=null", "training.validation=0"),
    )
    time_asc("features", audio_directory, *options)
    megabytes = measure_directory_bytes(store_directory) / 1e6
    timing = time_asc("run", audio_directory, *options, "--folds", 1)
    print_row(f"an epoch on {megabytes:,.0f} MB of patches", timing)


def write_expanding_files(output_directory):
    """Write small tables and recipes that would expand to gigabytes."""
    import openpyxl
    import pyarrow.parquet

    for name, note, row_count in (("long-string", "x" * 32_000, 20_000), ("stray-cell", "", 1)):
        workbook = openpyxl.Workbook()
        for row in [["path", "label", "note"], *[["a.wav", "dog", note]] * row_count]:
            workbook.active.append(row)
        workbook.create_sheet("notes")["XFD3000"] = "stray"
        workbook.save(output_directory / f"{name}.xlsx")
    paths = pyarrow.DictionaryArray.from_arrays(pyarrow.repeat(0, 20_000_000), ["a.wav"])
    pyarrow.parquet.write_table(pyarrow.table({"path": paths}), output_directory / "rows.parquet")
    (output_directory / "rows.csv").write_text("path,label\n" + "a.wav,dog\n" * 5_000_001)
    nested_aliases = [f"k{depth}: &a{depth} [{f'*a{depth - 1},' * 9}]" for depth in range(1, 10)]
    (output_directory / "aliases.yaml").write_text("\n".join(["k0: &a0 [0]", *nested_aliases]))
    many_keys = (f"k{index}: 1" for index in range(90_000))
    (output_directory / "keys.yaml").write_text("\n".join(many_keys))


def time_expanding_files(workspace):
    """Time files that would expand to gigabytes. Each is refused, or read only as far as needed."""
    directory = workspace.reset_path("inside")
    directory.mkdir(parents=True)
    write_expanding_files(directory)
    paths = sorted(directory.iterdir())
    (directory / "a.wav").touch()
    for path in paths:
        timing = time_asc("recipes" if path.suffix == ".yaml" else "plan", path, exit_codes=(0, 2))
        print_row(f"{path.name}, {path.stat().st_size / 1e3:,.0f} kB", timing)


def time_cluster(workspace):
    """Time four trainings on one single-threaded worker for each core, beside a local run."""
    import distributed

    audio_directory, local_store = workspace.write_clips(120), workspace.reset_path("out")
    options = ["--recipe", "zheng2018-quick"]
    options += format_overrides("branches.mfcc=null", "fusions=[[stft, cqt]]")
    options += format_overrides("training.max_epochs=3", "label_expansion=null")
    time_asc("features", audio_directory, *options, "--store", local_store)
    cluster_store = shutil.copytree(local_store, workspace.reset_path("copy"))
    arguments = ["run", audio_directory, *options, "--folds", "1,2", "--store"]
    local_timing, original_environment = time_asc(*arguments, local_store), dict(os.environ)
    with distributed.LocalCluster(
        n_workers=os.cpu_count(), threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        cluster_options = [cluster_store, "--cluster", cluster.scheduler_address]
        cluster_timing = time_asc(*arguments, *cluster_options, env=original_environment)
    os.environ.clear()  # `LocalCluster` has set OMP_NUM_THREADS and similar variables.
    os.environ.update(original_environment)
    print_row("four trainings on a cluster", cluster_timing, local_timing, "local")


ROWS = {
    "many_clips": time_many_clips,
    "many_rows": time_many_rows,
    "big_training": time_large_training,
    "large_inside": time_expanding_files,
    "cluster": time_cluster,
}
