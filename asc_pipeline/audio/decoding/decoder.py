"""Opens a file of any supported format as blocks of samples.

libsndfile reads the files that it can read completely. FFmpeg decodes all others into a temporary
file, in which seeking is exact and cheap.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import soundfile

from asc_pipeline.audio.decoding import containers, headers, triggered
from asc_pipeline.audio.samples import FullScaleEstimator, Samples
from asc_pipeline.audio.segmentation import check_length
from asc_pipeline.errors import PermanentStorageError, StorageError, UnreadableAudioError
from asc_pipeline.schemas.base import Seconds

BLOCK_VALUE_COUNT = 1 << 20
END_TOLERANCE_SECONDS: Seconds = 0.5  # Annotations often round a file's length up.
MIN_MISSING_SECONDS: Seconds = 0.2  # A smaller difference is an imprecise header, not lost audio.
UNKNOWN_LENGTH = 2**62
SYSTEM_ERROR = 2  # libsndfile's SF_ERR_SYSTEM


class Recording:
    """An open audio file.

    Attributes:
        rate: The sample rate in Hz.
        channels: The channel count.
        note: The file's defect, as a clause for a diagnostic, or an empty string.
        is_repaired: Whether the audio differs from a plain decoder's output, as with concatenated
            files, rescaled floats, silence in place of corrupt data, restored trigger gaps, the
            real rate of a time-expanded file, and audio after a stale declared length.
    """

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, self._stack, self._layout = path, stack, containers.inspect_container(path)
        self._is_transcoded, self._full_scale = False, 1.0
        self.note, self.is_repaired = "", len(self._layout.byte_ranges) > 1
        irregularities = _find_irregularities(path)
        self._real_sample_rate = irregularities.real_sample_rate
        self._gaps: triggered.GapIndex | None = None
        if irregularities.header_patches:
            self._patch_header(irregularities.header_patches)
        declared_count = irregularities.declared_frame_count  # libsndfile would stop there.
        if self._layout.needs_ffmpeg or declared_count or not self._open_with_libsndfile():
            self._open_transcoded_copy()
        elif self._sound_file.subtype in ("FLOAT", "DOUBLE"):
            self._estimate_full_scale()
        if not self._sound_file.frames:
            raise UnreadableAudioError("it holds no audio")
        if (header_size := irregularities.triggered_header_size) and self.channel_count == 1:
            self._gaps = triggered.find_gaps(self._read_blocks, header_size)
            check_length(self.seconds, self.sample_rate * self.channel_count)
        is_extended = 0 < declared_count < self._sound_file.frames
        self.is_repaired |= bool(is_extended or self._gaps or self._real_sample_rate)

    @property
    def frame_count(self) -> int:
        """The number of frames, including those of trigger gaps."""
        return int(self._sound_file.frames) + (
            int(self._gaps.inserted_counts[-1]) if self._gaps else 0
        )

    @property
    def seconds(self) -> Seconds:
        """The duration in real time."""
        return self.frame_count / self.sample_rate

    def read_blocks(self, start: Seconds | None, end: Seconds | None) -> Iterator[Samples]:
        """Yield the time range from `start` to `end`, as blocks of (sample, channel).

        Raises:
            UnreadableAudioError: The range extends past the end of the recording.
        """
        if (start or 0) >= self.seconds or (end or 0) > self.seconds + END_TOLERANCE_SECONDS:
            time_range = f"{start or 0:g}–{'end' if end is None else format(end, 'g')} s"
            raise UnreadableAudioError(
                f"the time range {time_range} runs past its {self.seconds:.2f} s"
            )
        stop = round(end * self.sample_rate) if end else UNKNOWN_LENGTH
        yield from self._read_blocks(round((start or 0) * self.sample_rate), stop)

    def _read_blocks(self, frame_index: int, stop: int = UNKNOWN_LENGTH) -> Iterator[Samples]:
        """Yield the frames from `frame_index` up to `stop`, as (frame, channel) blocks."""
        while (remaining_count := min(stop, self.frame_count) - frame_index) > 0:
            block = self._read_with_gaps(
                frame_index, min(remaining_count, BLOCK_VALUE_COUNT // self.channel_count)
            )
            if block is not None:
                frame_index += len(block)
                yield block if self._full_scale == 1 else block / np.float32(self._full_scale)
            elif self._is_transcoded:
                raise StorageError(f"The decoded copy of {self._path} cannot be read back.")
            else:  # libsndfile stops at corrupt data in the middle of a file.
                self._open_transcoded_copy()

    def _read_with_gaps(self, frame_index: int, max_count: int) -> Samples | None:
        """Read frames from a timeline in which each trigger gap is digital silence."""
        if not self._gaps:
            return self._read_frames(frame_index, max_count)
        stored_index, frame_count = self._gaps.locate(frame_index, max_count)
        if stored_index is None:
            return np.zeros((frame_count, self.channel_count), np.float32)
        return self._read_frames(stored_index, frame_count)

    def _patch_header(self, patches: tuple[tuple[int, int], ...]) -> None:
        """Switch to a temporary copy with each (offset, value) written as big-endian 32 bits."""
        directory = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="asc-"))
        try:
            copy_path = Path(shutil.copyfile(self._path, Path(directory, "patched")))
            with copy_path.open("r+b") as file:
                for offset, value in patches:
                    file.seek(offset)
                    file.write(value.to_bytes(4))
        except OSError as error:
            raise PermanentStorageError(
                f"Cannot copy {self._path} to {directory}: {error}. Free some space, or set TMPDIR."
            ) from error
        self._path, self.is_repaired = copy_path, True

    def _open_with_libsndfile(self) -> bool:
        """Open the file with libsndfile, and return whether that can read it to its end."""
        try:
            sound_file = soundfile.SoundFile(
                str(self._path) if os.name == "nt" else bytes(self._path)
            )
        except soundfile.LibsndfileError as error:
            _raise_if_system_error(error)
            return False
        except TypeError:  # soundfile asks for the format of any file that is named .raw.
            return False
        self._attach_sound_file(sound_file)
        if sound_file.subtype.startswith("MPEG") or sound_file.frames > UNKNOWN_LENGTH:
            return False
        check_length(self.seconds, self.sample_rate * self.channel_count)
        if not sound_file.seekable():  # GSM and G.721 decode from the start only.
            return False
        if sound_file.format == "FLAC" and self._read_frames(sound_file.frames - 1, 1) is None:
            return False
        present_fraction = min(
            self._layout.present_fraction, containers.parse_present_fraction(sound_file.extra_info)
        )
        self._note_missing_audio(self.seconds / (present_fraction or 1))
        return True

    def _open_transcoded_copy(self) -> None:
        """Decode the file with FFmpeg, and read from the temporary result from now on."""
        from asc_pipeline.audio.decoding.ffmpeg import transcode_file

        directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="asc-")))
        transcoded = transcode_file(self._path, self._layout, directory)
        sound_file = soundfile.SoundFile(
            transcoded.path, "r", transcoded.rate, transcoded.channels, "FLOAT", format="RAW"
        )
        self._attach_sound_file(sound_file)
        self._is_transcoded, self.is_repaired = (
            True,
            self.is_repaired or transcoded.uses_other_track,
        )
        if transcoded.peak >= 2:
            self._estimate_full_scale()
        if transcoded.lost_seconds:
            self.note = (
                f"{transcoded.lost_seconds:.1f} s of corrupt audio are replaced with silence"
            )
            self.is_repaired = True
        elif transcoded.skip_count:
            self.note = "corrupt audio is skipped, so later times may be early"
        elif self._layout.present_fraction < 1:
            self.note = f"it is truncated after {self.seconds:.1f} s"
        self._note_missing_audio(transcoded.declared_seconds * transcoded.rate / self.sample_rate)

    def _attach_sound_file(self, sound_file: soundfile.SoundFile) -> None:
        self._sound_file = self._stack.enter_context(sound_file)
        self.sample_rate = self._real_sample_rate or int(sound_file.samplerate)
        self.channel_count = int(sound_file.channels)

    def _note_missing_audio(self, declared_seconds: Seconds) -> None:
        if declared_seconds > self.seconds + MIN_MISSING_SECONDS:
            self.note = (
                f"it holds {self.seconds:.1f} s of the {declared_seconds:.1f} s that it declares"
            )

    def _estimate_full_scale(self) -> None:
        estimator = FullScaleEstimator()
        for block in self.read_blocks(None, None) if self._sound_file.frames else ():
            estimator.add_samples(block)
        self._full_scale = estimator.full_scale
        self.is_repaired |= estimator.full_scale > 1

    def _read_frames(self, frame_index: int, frame_count: int) -> Samples | None:
        """Return up to `frame_count` frames, or None if libsndfile cannot read any."""
        try:
            if self._sound_file.tell() != frame_index:
                self._sound_file.seek(frame_index)
            block = self._read_floats(frame_index, frame_count)
        except soundfile.LibsndfileError as error:
            _raise_if_system_error(error)
            return None
        return block if len(block) else None

    def _read_floats(self, frame_index: int, frame_count: int) -> Samples:
        """Return libsndfile's float values. NumPy converts 16 and 24 bits four times as fast."""
        sound_file, wav, frame_bytes = self._sound_file, self._layout.wav, 3 * self.channel_count
        if sound_file.subtype == "PCM_16":
            return sound_file.read(frame_count, "int16", always_2d=True) * np.float32(2**-15)
        if (
            sound_file.subtype == "PCM_24"
            and wav
            and wav.declared_size == sound_file.frames * frame_bytes
        ):
            # Each sample is read with the byte before it, which is then shifted out.
            offset = wav.start + frame_index * frame_bytes - 1
            raw_bytes = np.fromfile(
                self._path, np.uint8, frame_count * frame_bytes + 1, offset=offset
            )
            words = np.ndarray(
                max(0, len(raw_bytes) - 1) // frame_bytes * sound_file.channels,
                "<i4",
                raw_bytes,
                0,
                3,
            )
            samples = (words.copy() >> 8).astype(np.float32).reshape(-1, sound_file.channels)
            return np.multiply(samples, np.float32(2**-23), out=samples)
        return sound_file.read(frame_count, "float32", always_2d=True)


@contextmanager
def open_recording(path: Path) -> Iterator[Recording]:
    """Open `path` for the duration of the block.

    Raises:
        UnreadableAudioError: The file holds no decodable audio.
    """
    if not path.stat().st_size:
        raise UnreadableAudioError("it is empty")
    with ExitStack() as stack:
        yield Recording(path, stack)


def _find_irregularities(path: Path) -> headers.Irregularities:
    with path.open("rb") as file:

        def read_range(start: int, end: int) -> bytes:
            file.seek(start)
            return file.read(end - start)

        reader = headers.RangeReader(read_range, path.stat().st_size)
        return headers.find_irregularities(reader, path.name)


def _raise_if_system_error(error: soundfile.LibsndfileError) -> None:
    """Raise a disk error as a `StorageError`, so that it is not cached as unreadable audio."""
    if error.code == SYSTEM_ERROR:
        raise StorageError(f"Cannot read audio from the disk: {error}") from error
