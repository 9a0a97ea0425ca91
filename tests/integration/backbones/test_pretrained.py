"""The default recipe, with its real weights, on real audio."""

import soundfile
import soxr

from asc_pipeline import load_model


def test_fast_recipe_is_accurate_and_independent_of_file_format(run, real_data_directory, tmp_path):
    result = run(
        real_data_directory / "esc10/00?*/?-1*-A.ogg",
        recipe="fast",
        overrides=["stress_test=5", "robustness.most_clips=10"],
    )
    assert result.clips > 80 and result.accuracy > 0.75
    original_paths = sorted(real_data_directory.glob("esc10/00*/1-2*-A.ogg"))[::3]
    model = load_model(result.model)
    expected = [entry.label for entry in model.predict(original_paths)]
    for suffix, rate, depth in ((".flac", 48_000, "PCM_24"), (".aiff", 96_000, "PCM_16")):
        transcoded_paths = [tmp_path / f"{index}{suffix}" for index in range(len(original_paths))]
        for original, transcoded_path in zip(original_paths, transcoded_paths, strict=True):
            samples, native_rate = soundfile.read(original)
            soundfile.write(transcoded_path, soxr.resample(samples, native_rate, rate), rate, depth)
        assert [entry.label for entry in model.predict(transcoded_paths)] == expected
