"""Time complete commands, including their start-up."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

from asc_pipeline import Store, load_model
from benchmarks.harness import print_row, time_asc, time_command, time_function
from tests.scenes import write_annotated_dataset

PEER_SCRIPT = Path(__file__).with_name("peers.py")
LOG_MEL_OPTIONS = ["--recipe", "lei2019", "--set", "spectrograms.logmel.channels=mix"]


def time_peer(workspace, peer_name, audio_directory):
    """Time an alternative in its own environment. Return None if there is no such environment."""
    if not workspace.peer_bin_directory:
        return None
    python, output_directory = workspace.peer_bin_directory / "python", workspace.reset_path("out")
    return time_command(python, PEER_SCRIPT, peer_name, audio_directory, output_directory)


def compare_zheng_patches(workspace, title, audio_directory):
    """Time Zheng's patches beside librosa. Return our arguments and librosa's timing."""
    librosa_timing = time_command(
        sys.executable, PEER_SCRIPT, "librosa", audio_directory, workspace.reset_path("out")
    )
    arguments = ["features", audio_directory, "--recipe", "zheng2018", "--name", "a"]
    arguments += ["--store", workspace.reset_path("out")]
    print_row(f"features, {title}", time_asc(*arguments), librosa_timing, "librosa")
    return arguments, librosa_timing


def time_features(workspace):
    """Time Zheng's patches of stereo clips, and the commands that read the resulting store."""
    clip_count = workspace.scale_count(3000)
    audio_directory = workspace.write_clips(clip_count, channel_count=2, encoding="PCM_24.wav")
    title = f"{clip_count} stereo clips"
    arguments, librosa_timing = compare_zheng_patches(workspace, title, audio_directory)
    store_directory = arguments[-1]
    print_row("features, unchanged", time_asc(*arguments), librosa_timing, "librosa")
    print_row("verify, those patches", time_asc("verify", "--store", store_directory))
    print_row("gc, those patches", time_asc("gc", "--store", store_directory))
    patches = Store(store_directory).patches("a", "cqt")
    mean_timing = time_function(lambda: float(patches.mean()))
    print_row(f"Store.patches, mean of {len(patches)}", mean_timing)


def time_other_inputs(workspace):
    """Time Zheng's patches of few clips, MP3, another sample rate and one long file."""
    clip_count, seconds = workspace.scale_count(300), round(3600 * workspace.scale)
    inputs = {
        "20 clips": {"clip_count": 20},
        f"{clip_count} MP3 clips": {"clip_count": clip_count, "encoding": "MPEG_LAYER_III.mp3"},
        f"{clip_count} stereo clips at 48 kHz": {
            "clip_count": clip_count,
            "channel_count": 2,
            "sample_rate": 48_000,
        },
        f"one file of {seconds} s": {"clip_count": 1, "seconds": seconds},
    }
    for title, clip_options in inputs.items():
        compare_zheng_patches(workspace, title, workspace.write_clips(**clip_options))


def compare_log_mel(peer_name, full_clip_count, workspace):
    """Time log-mel patches beside another feature extractor."""
    clip_count = workspace.scale_count(full_clip_count)
    audio_directory = workspace.write_clips(clip_count)
    peer_timing = time_peer(workspace, peer_name, audio_directory)
    arguments = ["features", audio_directory, *LOG_MEL_OPTIONS]
    arguments += ["--store", workspace.reset_path("out")]
    print_row(f"log-mel, {clip_count} clips", time_asc(*arguments), peer_timing, peer_name)
    print_row("log-mel, unchanged", time_asc(*arguments), peer_timing, peer_name)


def time_growth(workspace):
    """Time a re-run after 1% more clips, beside the first run."""
    clip_count, store_options = (
        workspace.scale_count(5000),
        ["--store", workspace.reset_path("grown")],
    )
    audio_directory = workspace.reset_path("growing")
    shutil.copytree(workspace.write_clips(clip_count), audio_directory, copy_function=os.link)
    first_timing = time_asc("run", audio_directory, *store_options)
    added_directory = workspace.write_clips(max(1, clip_count // 100), first_seed=clip_count)
    shutil.copytree(added_directory, audio_directory, dirs_exist_ok=True)
    rerun_timing = time_asc("run", audio_directory, *store_options)
    print_row(f"fast, 1% added to {clip_count}", rerun_timing, first_timing, "first run")
    print_row(f"plan, {clip_count} unchanged", time_asc("plan", audio_directory, *store_options))
    report_timing = time_asc("run", audio_directory, "--name", "b", *store_options)
    print_row("its report, under a new name", report_timing)
    print_row("runs", time_asc("runs", *store_options))
    print_row("--help", time_asc("--help"))


def time_prediction(workspace):
    """Time the prediction of one clip and of a long recording, beside BirdNET, and the export."""
    store_directory, seconds = workspace.reset_path("model"), round(3600 * workspace.scale)
    store_options = ["--store", store_directory]
    long_audio = workspace.write_clips(1, seconds=seconds)
    short_audio = workspace.write_clips(1, first_seed=100)
    birdnet_timing = time_peer(workspace, "BirdNET", long_audio)
    for recipe in ("fast", "light"):
        training_directory = workspace.write_clips(60)
        time_asc("run", training_directory, "--recipe", recipe, "--name", recipe, *store_options)
        print_row(f"{recipe}, one clip", time_asc("predict", recipe, short_audio, *store_options))
        long_timing = time_asc("predict", recipe, long_audio, *store_options)
        print_row(f"{recipe}, {seconds} s of audio", long_timing, birdnet_timing, "BirdNET")
        model = load_model(recipe, store=store_directory)
        warm_timing = time_function(partial(model.predict, short_audio), 9)
        print_row(f"{recipe}, one clip in Python", warm_timing)
        export_arguments = ["export", recipe, workspace.reset_path("out"), "--onnx"]
        print_row(f"{recipe}, export", time_asc(*export_arguments, *store_options))


def time_detection(workspace):
    """Time the detection of events in an hour of audio, beside classifying its scenes."""
    store_options = ["--store", workspace.reset_path("model")]
    audio_directory = workspace.write_clips(1, seconds=3600)
    annotated_directory = write_annotated_dataset(workspace.reset_path("annotated"))
    time_asc("run", workspace.write_clips(60), "--name", "scenes", *store_options)
    time_asc("run", annotated_directory, "--name", "events", *store_options)
    event_timing = time_asc("predict", "events", audio_directory, *store_options)
    scene_timing = time_asc("predict", "scenes", audio_directory, *store_options)
    print_row("events in an hour", event_timing, scene_timing, "scenes")


ROWS = {
    "features": time_features,
    "other_inputs": time_other_inputs,
    "logmel": partial(compare_log_mel, "Lhotse", 5000),
    "autrainer": partial(compare_log_mel, "autrainer", 200),  # It is far slower than Lhotse.
    "growth": time_growth,
    "predict": time_prediction,
    "detect": time_detection,
}
