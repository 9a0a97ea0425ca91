"""Decodes with FFmpeg what libsndfile cannot read completely, into a file of raw floats."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
import soxr

from asc_pipeline.audio.decoding.containers import ContainerLayout
from asc_pipeline.audio.samples import Samples, convert_to_float
from asc_pipeline.audio.segmentation import check_length
from asc_pipeline.errors import PermanentStorageError, StorageError, UnreadableAudioError
from asc_pipeline.schemas.base import Seconds

# Playlists name other files and addresses, so only containers that hold their audio are allowed.
ALLOWED_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dts,eac3,flac,flv,matroska,mov,mp3,mpc,mpc8,mpeg,"
    "mpegts,nistsphere,ogg,tak,tta,voc,w64,wav,wv"
)
# FFmpeg only estimates the duration of other containers.
CONTAINERS_WITH_DURATION = {"ape", "asf", "caf", "flac", "matroska", "mov", "ogg", "tta", "wv"}
BLOCK_VALUE_COUNT = 1 << 20
MAX_JITTER_SECONDS: Seconds = 0.06  # A longer jump in the timestamps is audio that was lost.
MAX_CONSECUTIVE_FAILURES = 1000  # After these, the rest of a file is ignored.


class TranscodedAudio(NamedTuple):
    """A file of interleaved float32 samples, and what decoding found."""

    path: Path
    rate: int
    channels: int
    peak: float
    declared_seconds: Seconds  # 0 if the file does not say
    lost_seconds: Seconds  # Of corrupt audio that silence replaces
    skip_count: int  # Of corrupt sections of unknown duration, which are omitted
    uses_other_track: bool  # Whether the default track, which was read, is not the first


def transcode_file(path: Path, layout: ContainerLayout, directory: Path) -> TranscodedAudio:
    """Decode the byte ranges of `path` in order, into one file in `directory`.

    Raises:
        UnreadableAudioError: The file is not audio, or most of it is corrupt.
        StorageError: Memory or space in `directory` is exhausted.
    """
    transcoder = _Transcoder(directory)
    try:
        with path.open("rb") as file:
            declared_seconds = sum(
                transcoder.decode_range(_FileRange(file, *byte_range), layout.has_exact_length)
                for byte_range in layout.byte_ranges
            )
        output_path, rate, channels = transcoder.join_sections()
    except (av.FFmpegError, ValueError) as error:
        if isinstance(error, MemoryError):
            raise StorageError(f"Cannot read {path}: {error}.") from error
        reason = getattr(error, "strerror", error)
        raise UnreadableAudioError(f"it is corrupt, or not audio ({reason})") from error
    except OSError as error:
        raise PermanentStorageError(
            f"Cannot decode {path} into {directory}: {error}. Free some space, or set TMPDIR."
        ) from error
    return TranscodedAudio(
        output_path,
        rate,
        channels,
        transcoder.peak,
        declared_seconds,
        transcoder.lost_seconds,
        transcoder.skip_count,
        transcoder.uses_other_track,
    )


class _FileRange(io.RawIOBase):
    """A byte range of a file. It has no name, so FFmpeg detects the format from its content."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._start, self._end = file, start, end
        file.seek(start)

    def read(self, size: int = -1) -> bytes:
        return self._file.read(max(0, min(size, self._end - self._file.tell())))

    def seek(self, offset: int, whence: int = 0) -> int:
        origin = (self._start, self._file.tell(), self._end)[whence]
        return self._file.seek(max(self._start, min(self._end, origin + offset))) - self._start

    def tell(self) -> int:
        return self._file.tell() - self._start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class _Transcoder:
    """Writes decoded audio, in one file per section with a constant rate and channel count."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.seconds, self.lost_seconds, self.skip_count = directory, 0.0, 0.0, 0
        self.peak, self.uses_other_track = 0.0, False
        self.sections: list[tuple[Path, int, int]] = []

    def decode_range(self, file_range: _FileRange, has_exact_length: bool) -> Seconds:
        """Decode `file_range`, and return the duration that it declares, or 0."""
        options = {"format_whitelist": ALLOWED_CONTAINERS, "ignore_length": "1"}
        with av.open(file_range, "r", options=options) as container:
            if not container.streams.audio:
                raise UnreadableAudioError("it holds no audio")
            tracks = container.streams.audio
            stream = next(
                (track for track in tracks if track.disposition & track.disposition.default),
                tracks[0],
            )
            self.uses_other_track |= stream is not tracks[0]
            declared_seconds = float((stream.duration or 0) * (stream.time_base or 0))
            if not declared_seconds and len(container.streams) == 1:
                declared_seconds = (container.duration or 0) / av.time_base
            format_name = container.format.name.partition(",")[0]
            # Converting each small frame on its own would take twice as long as decoding it.
            queue, expected_time = av.AudioFifo(), None
            for frame in self._iterate_frames(container, stream):
                time, frame.pts = frame.time, None  # The queue refuses a gap in the times.
                if (
                    expected_time is not None
                    and time is not None
                    and time - expected_time > MAX_JITTER_SECONDS
                ):
                    self._flush_queue(queue)
                    self._write_silence(time - expected_time)
                time = (
                    expected_time if time is None else time
                )  # A packet's later frames have no time.
                expected_time = None if time is None else time + frame.samples / frame.sample_rate
                try:
                    queue.write(frame)
                except ValueError:  # The rate or the channels have changed.
                    self._flush_queue(queue)
                    queue = av.AudioFifo()
                    queue.write(frame)
                if queue.samples >= BLOCK_VALUE_COUNT // 2:
                    self._flush_queue(queue)
            self._flush_queue(queue)
            return (
                declared_seconds
                if format_name in CONTAINERS_WITH_DURATION or has_exact_length
                else 0
            )

    def _iterate_frames(self, container: Any, stream: Any) -> Iterator[Any]:
        """Yield every decodable frame, skipping tags, padding and corrupt data."""
        failure_count = 0
        while failure_count < MAX_CONSECUTIVE_FAILURES:
            try:
                for frame in container.decode(stream):
                    self.skip_count, failure_count = self.skip_count + (failure_count > 2), 0
                    yield frame
                return
            except av.FFmpegError as error:
                if isinstance(error, MemoryError):
                    raise
                failure_count += 1

    def _flush_queue(self, queue: Any) -> None:
        if frame := queue.read():
            samples = convert_to_float(frame.to_ndarray().T).reshape(frame.samples, -1)
            self._write_samples(samples, frame.sample_rate)

    def _write_silence(self, seconds: Seconds) -> None:
        _, rate, channels = self.sections[-1]
        self.lost_seconds += seconds
        if self.lost_seconds > max(600, self.seconds):
            raise UnreadableAudioError("it is corrupt: most of its audio is missing")
        for offset in range(0, frame_count := round(seconds * rate), BLOCK_VALUE_COUNT):
            self._write_samples(
                np.zeros((min(BLOCK_VALUE_COUNT, frame_count - offset), channels), np.float32), rate
            )

    def _write_samples(self, samples: Samples, rate: int) -> None:
        if not self.sections or self.sections[-1][1:] != (rate, samples.shape[1]):
            self.sections.append((self.directory / str(len(self.sections)), rate, samples.shape[1]))
        with self.sections[-1][0].open("ab") as output_file:
            output_file.write(samples.data)
        self.peak = max(self.peak, float(samples.max()), -float(samples.min()))
        self.seconds += len(samples) / rate
        check_length(self.seconds, rate * samples.shape[1])

    def join_sections(self) -> tuple[Path, int, int]:
        """Join the sections, and return the path, the highest rate and the most channels."""
        if not self.sections:
            raise UnreadableAudioError("it holds no audio")
        if self.lost_seconds > self.seconds / 2:
            raise UnreadableAudioError("it is corrupt: most of its audio is missing")
        if len(self.sections) == 1:
            return self.sections[0]
        _, rate, channels = map(max, zip(*self.sections, strict=True))
        check_length(self.seconds, rate * channels)
        with (self.directory / "joined").open("wb") as output_file:
            for path, section_rate, section_channel_count in self.sections:
                resampler = soxr.ResampleStream(section_rate, rate, section_channel_count)
                with path.open("rb") as file:
                    while True:
                        raw_bytes = file.read(4 * section_channel_count * BLOCK_VALUE_COUNT)
                        block = np.frombuffer(raw_bytes, np.float32).reshape(
                            -1, section_channel_count
                        )
                        block = resampler.resample_chunk(block, last=not raw_bytes)
                        output_file.write(
                            block[:, np.arange(channels) % section_channel_count].tobytes()
                        )
                        if not raw_bytes:
                            break
        return self.directory / "joined", rate, channels
