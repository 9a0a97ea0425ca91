"""Diagnostics of recordings: corrupt files, discarded ultrasound and confounded sample rates."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.schemas.clips import AudioMetadata, Clip
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.spectrograms import MAX_SAMPLE_RATE, AudioConfig

MIN_ULTRASONIC_SAMPLE_RATE = 176_400
# A sample rate is confounded with a class if it accounts for this fraction of the clips.
MIN_CONFOUNDED_FRACTION = 0.9
MIN_CONFOUNDED_CLIP_COUNT = 3

LabelCountsByRate = Mapping[int, Counter[str]]


def diagnose_audio(
    metadata_by_path: Mapping[str, AudioMetadata], audio: AudioConfig
) -> list[Diagnostic]:
    """Report files that were only partly decoded, or may have sound above the Nyquist frequency."""
    diagnostics = []
    problems = [f"{path} ({entry.note})" for path, entry in metadata_by_path.items() if entry.note]
    if problems:
        message = f"Decoded only in part: {format_names(problems, 20)}."
        diagnostics.append(Diagnostic("partly-decoded-files", message, file_count=len(problems)))
    ultrasonic_rates = {
        path: metadata.sample_rate
        for path, metadata in metadata_by_path.items()
        if _may_contain_ultrasound(metadata, audio)
    }
    if ultrasonic_rates:
        max_sample_rate = max(ultrasonic_rates.values())
        message = (
            f"audio.sample_rate={audio.sample_rate} discards frequencies above "
            f"{audio.sample_rate / 2000:g} kHz, and {format_count(len(ultrasonic_rates), 'file')} "
            f"may contain ultrasound: {format_names(list(ultrasonic_rates), 3)}. "
            + _format_remedy(max_sample_rate)
        )
        diagnostics.append(
            Diagnostic(
                "discarded-ultrasound",
                message,
                file_count=len(ultrasonic_rates),
                sample_rate=audio.sample_rate,
                max_file_sample_rate=max_sample_rate,
            )
        )
    return diagnostics


def diagnose_sample_rates(
    clips: Sequence[Clip], metadata_by_hash: Mapping[str, AudioMetadata]
) -> list[Diagnostic]:
    """Report classes that can be predicted from the sample rate of their clips alone."""
    counts_by_rate: dict[int, Counter[str]] = defaultdict(Counter)
    for clip in clips:
        if metadata := metadata_by_hash.get(clip.content_hash):
            counts_by_rate[metadata.sample_rate][clip.label or ""] += 1
    if len(counts_by_rate) <= 1:
        return []
    rates_by_label = _find_exclusive_rates(counts_by_rate) or _find_shared_rates(counts_by_rate)
    if not rates_by_label:
        return []
    descriptions = [
        f"{label} ({', '.join(f'{rate:,}' for rate in sample_rates)} Hz)"
        for label, sample_rates in rates_by_label.items()
    ]
    message = (
        f"The sample rate alone separates {format_names(descriptions)} from other classes, so the "
        "score may measure how well recorders are distinguished. Record every class with each "
        "kind of recorder."
    )
    return [Diagnostic("confounded-sample-rate", message, sample_rates=rates_by_label)]


def check_bandwidth(
    clips: Sequence[Clip], metadata_by_hash: Mapping[str, AudioMetadata], audio: AudioConfig
) -> None:
    """Raise `InputError` if resampling to `audio.sample_rate` would silence most of `clips`."""
    silenced_rates = [
        metadata.sample_rate
        for clip in clips
        if (metadata := metadata_by_hash.get(clip.content_hash))
        and _is_above_nyquist(metadata, audio)
    ]
    if len(silenced_rates) > len(clips) / 2:
        raise InputError(
            f"In {len(silenced_rates):,} of {len(clips):,} clips nearly all the sound is above "
            f"{audio.sample_rate / 2000:g} kHz, which audio.sample_rate={audio.sample_rate} "
            f"discards. {_format_remedy(max(silenced_rates))}"
        )


def _find_exclusive_rates(counts_by_rate: LabelCountsByRate) -> dict[str, list[int]]:
    """Return the classes whose clips are nearly all at rates that hardly any other class has."""
    class_sizes = sum(counts_by_rate.values(), Counter[str]())
    rates_by_label: dict[str, list[int]] = defaultdict(list)
    for rate, label_counts in sorted(counts_by_rate.items()):
        label, clip_count = label_counts.most_common(1)[0]
        min_count = max(MIN_CONFOUNDED_CLIP_COUNT, MIN_CONFOUNDED_FRACTION * label_counts.total())
        if clip_count >= min_count:
            rates_by_label[label].append(rate)
    return {
        label: sample_rates
        for label, sample_rates in sorted(rates_by_label.items())
        if sum(counts_by_rate[rate][label] for rate in sample_rates)
        >= MIN_CONFOUNDED_FRACTION * class_sizes[label]
    }


def _find_shared_rates(counts_by_rate: LabelCountsByRate) -> dict[str, list[int]]:
    """Return the classes outside the commonest rate, if hardly any class occurs at two rates."""
    class_sizes = sum(counts_by_rate.values(), Counter[str]())
    modal_rates = {
        label: max(counts_by_rate, key=lambda rate: counts_by_rate[rate][label])
        for label in class_sizes
    }
    modal_clip_count = sum(counts_by_rate[rate][label] for label, rate in modal_rates.items())
    if modal_clip_count < MIN_CONFOUNDED_FRACTION * class_sizes.total():
        return {}
    commonest_rate = Counter(modal_rates.values()).most_common(1)[0][0]
    return {label: [rate] for label, rate in sorted(modal_rates.items()) if rate != commonest_rate}


def _may_contain_ultrasound(metadata: AudioMetadata, audio: AudioConfig) -> bool:
    if not metadata.note and not metadata.lowest_hz:
        return False
    min_sample_rate = max(MIN_ULTRASONIC_SAMPLE_RATE, 2 * audio.sample_rate)
    return _is_above_nyquist(metadata, audio) or metadata.sample_rate >= min_sample_rate


def _is_above_nyquist(metadata: AudioMetadata, audio: AudioConfig) -> bool:
    return metadata.lowest_hz > audio.sample_rate / 2


def _format_remedy(file_sample_rate: int) -> str:
    sample_rate = min(file_sample_rate, MAX_SAMPLE_RATE)
    return f"To keep it, train with --set audio.sample_rate={sample_rate}."
