"""Mix short sounds into quiet scenes, and write each mixture with its Raven table."""

import numpy as np
import pandas
import soundfile
import soxr

SAMPLE_RATE, SOUNDSCAPE_SECONDS, MAX_EVENT_COUNT = 44_100, 30, 8
OVERLAP_PROBABILITY = 1 / 7  # So about a quarter of the events overlap another.
QUIET_SCENES = ["library", "office", "home", "park", "forest_path", "residential_area"]
SOUND_SETS = {
    "first": [
        *("dog", "rooster", "cat", "crow", "door_wood_knock"),
        *("glass_breaking", "coughing", "sneezing", "can_opening", "car_horn"),
    ],
    "other": [
        *("cow", "pig", "frog", "sheep", "hen"),
        *("laughing", "crying_baby", "clock_alarm", "door_wood_creaks", "mouse_click"),
    ],
}
RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tAnnotation\n"
FRAME_SAMPLES = SAMPLE_RATE // 50
MIN_EVENT_FRAMES, MAX_EVENT_FRAMES, MAX_GAP_FRAMES = 10, 150, 20


def write_soundscapes(data_directory, output_directory, labels, *, minutes, is_test, seed=0):
    """Write `minutes` of mixtures of the ESC-50 classes `labels`, and return `output_directory`.

    `data_directory` holds esc50 and tut2017. Test and training mixtures share no source recording.
    """
    rng = np.random.default_rng([seed, is_test])
    sounds = pandas.read_csv(data_directory / "esc50/clips.csv")
    sounds = sounds[sounds["label"].isin(labels)]
    is_test_sound = sounds["group"].isin(sounds["group"][sounds["fold"] > 3])
    sounds = sounds[is_test_sound == is_test].to_dict("records")
    scenes = pandas.read_csv(data_directory / "tut2017/clips.csv")
    scenes = scenes[scenes["label"].isin(QUIET_SCENES) & ((scenes["fold"] == 3) == is_test)]
    output_directory.mkdir(parents=True, exist_ok=True)
    sound_order = np.concatenate([rng.permutation(len(sounds)) for _ in range(10 * minutes)])
    sound_stream = (
        (sounds[index]["label"], _read_audio(data_directory / "esc50" / sounds[index]["path"]))
        for index in sound_order
    )
    for index in range(minutes * 60 // SOUNDSCAPE_SECONDS):
        scene_clips = scenes[scenes["label"] == QUIET_SCENES[index % len(QUIET_SCENES)]]
        scene_clips = scene_clips[scene_clips["group"] == rng.choice(scene_clips["group"])]
        background = [
            _read_audio(data_directory / "tut2017" / path) for path in scene_clips["path"]
        ]
        samples = np.resize(np.concatenate(background), SOUNDSCAPE_SECONDS * SAMPLE_RATE)
        raven_rows = _add_events(samples, sound_stream, rng)
        samples /= max(1, abs(samples).max())
        soundfile.write(output_directory / f"{index}.wav", samples, SAMPLE_RATE)
        table_path = output_directory / f"{index}.Table.1.selections.txt"
        table_path.write_text(RAVEN_HEADER + "".join(raven_rows))
    return output_directory


def _add_events(samples, sound_stream, rng):
    """Add sounds to `samples` in place, 0 to 12 dB above it, and return their Raven rows."""
    background_level, raven_rows, end, previous_length = samples.std(), [], 0, 0
    for selection in range(1, MAX_EVENT_COUNT + 1):
        label, sound = next(sound_stream)
        sound = _trim_sound(sound)
        if raven_rows and rng.random() < OVERLAP_PROBABILITY:
            gap = -rng.uniform(0.1, 0.9) * previous_length
        else:
            gap = rng.uniform(0.5, 4) * SAMPLE_RATE
        start = round(end + gap)
        end, previous_length = start + len(sound), len(sound)
        if end > len(samples):
            break
        gain = 10 ** (rng.uniform(0, 12) / 20)
        samples[start:end] += sound * background_level / sound.std() * gain
        times = f"{start / SAMPLE_RATE:.3f}\t{end / SAMPLE_RATE:.3f}"
        raven_rows.append(f"{selection}\tSpectrogram 1\t1\t{times}\t{label}\n")
    return raven_rows


def _read_audio(path):
    samples, sample_rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, sample_rate, SAMPLE_RATE)


def _trim_sound(samples):
    """Return up to 3 s around the peak, as far as sound within 25 dB of it has no long gap."""
    frames = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    frame_power = np.square(frames).mean(1)
    peak_frame = frame_power.argmax()
    loud_frames = np.flatnonzero(frame_power > frame_power.max() / 10**2.5)
    bursts = np.split(loud_frames, np.flatnonzero(np.diff(loud_frames) > MAX_GAP_FRAMES) + 1)
    burst = next(burst for burst in bursts if peak_frame in burst)
    start = max(burst[0], min(peak_frame - MAX_EVENT_FRAMES // 2, burst[-1] - MAX_EVENT_FRAMES))
    stop = max(min(burst[-1] + 1, start + MAX_EVENT_FRAMES), start + MIN_EVENT_FRAMES)
    return samples[start * FRAME_SAMPLES : stop * FRAME_SAMPLES]
