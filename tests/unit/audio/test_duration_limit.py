import numpy as np
import pytest
import soundfile

from asc_pipeline.audio.decoding.decoder import open_recording
from asc_pipeline.audio.duration_limit import DurationLimitError, limit_duration


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3"])
def test_limit_duration_refuses_only_longer_audio(tmp_path, suffix):
    path = tmp_path / f"silence.{suffix}"
    soundfile.write(path, np.zeros(3 * 16_000), 16_000)
    with limit_duration(3), open_recording(path) as recording:
        assert recording.seconds == pytest.approx(3, abs=0.1)
    with pytest.raises(DurationLimitError), limit_duration(2), open_recording(path):
        pass
    with open_recording(path):  # The limit ends with its block.
        pass


def test_limit_duration_is_lower_for_many_channels(tmp_path):
    path = tmp_path / "array.flac"
    soundfile.write(path, np.zeros((96_000, 8)), 96_000)
    with limit_duration(2), open_recording(path):
        pass
    with (
        pytest.raises(DurationLimitError, match="768,000"),
        limit_duration(1.5),
        open_recording(path),
    ):
        pass
