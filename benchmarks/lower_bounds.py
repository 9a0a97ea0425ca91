"""Time the work that no implementation can avoid: decoding, FFTs and matrix products."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import soundfile
import torch
from torch.utils.flop_counter import FlopCounterMode

from asc_pipeline.models.devices import autocast
from benchmarks.harness import print_row, time_function
from benchmarks.learning import NETWORKS, create_network_case

MATRIX_SIZE = 2048


def transform_file(framings, path):
    """Decode a file, and take the FFT of its frames for each (window, hop) in `framings`."""
    samples = soundfile.read(path, dtype="float32", always_2d=True)[0]
    for channel in torch.from_numpy(samples).T:
        for window, hop in framings:
            for frames in channel.contiguous().unfold(0, window, hop).split(2**17 // window):
                torch.fft.rfft(frames.contiguous())


def transform_directory(framings, audio_directory):
    """Apply `transform_file` to every clip, on every core."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(partial(transform_file, framings), audio_directory.glob("*/*.wav")))


def time_lower_bounds(workspace):
    """Print the rate of matrix products, each network's cost, and the time of decoding and FFTs."""
    with autocast(torch.device("cpu")):
        matrix = torch.eye(MATRIX_SIZE) @ torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    product_seconds = time_function(partial(torch.mm, matrix, matrix), 15).seconds
    gigaflops = 2 * MATRIX_SIZE**3 / product_seconds / 1e9
    print(f"matrix products in {matrix.dtype} | {gigaflops:,.0f} GFLOP/s")
    for network_name in NETWORKS:
        network = create_network_case(network_name).network
        with FlopCounterMode(display=False) as counter:
            network.count_features()
        print(f"{network_name}, a patch forwards | {counter.get_total_flops() / 1e9:.2f} GFLOP")
    torch.set_num_threads(1)
    stereo_directory = workspace.write_clips(
        workspace.scale_count(3000), channel_count=2, encoding="PCM_24.wav"
    )
    mono_directory = workspace.write_clips(workspace.scale_count(5000))
    for title, audio_directory, framings in (
        ("features", stereo_directory, [(706, 430), (882, 441)]),
        ("log-mel", mono_directory, [(4096, 1024)]),
    ):
        timing = time_function(partial(transform_directory, framings, audio_directory))
        print_row(f"{title}, decoding and FFTs alone", timing)


ROWS = {"floors": time_lower_bounds}
