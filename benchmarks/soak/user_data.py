"""The user's audio and label tables in a bucket, and the seeded changes made to them each day."""

import csv
import io
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import cache

import soundfile
import soxr

from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.storage.filesystem import objects
from tests.scenes import SAMPLE_RATE

CLASS_COUNT = 3  # Each class is also the scene of one site.
CLIP_SECONDS, SOURCE_SECONDS = 2, 10
CHECK_CLIPS_PER_CLASS, INITIAL_CLIPS_PER_CLASS = 7, 8
RECORDING_HOURS = (6, 18)
FILES_PER_CHANGE = 3


class UserData:
    """Writes `labels.csv`, `check.csv`, their clips and `incoming/` below `bucket_url`.

    Each public method makes one change, and returns its description.

    Attributes:
        recording_urls: The current URL of every recording in `incoming/`.
    """

    def __init__(self, source_url, bucket_url, rng, night_count):
        self.bucket_url, self.rng = bucket_url, rng
        self.first_day = datetime.now(UTC).date() - timedelta(days=night_count)
        self.recording_urls, self.training_rows = [], []
        clips = load_dataset(DatasetSource(source_url), labelled=True).clips
        label_counts = Counter(clip.label for clip in clips)
        self.labels = sorted(label for label, _ in label_counts.most_common(CLASS_COUNT))
        self.check_excerpts, self.training_excerpts, self.site_excerpts = {}, {}, {}
        for label in self.labels:
            # No source file is in two pools, so no clip duplicates another.
            file_urls = sorted(clip.file.url for clip in clips if clip.label == label)
            self.check_excerpts[label] = self._shuffle_excerpts(file_urls[:3])
            self.training_excerpts[label] = self._shuffle_excerpts(file_urls[3:12])
            self.site_excerpts[label] = self._shuffle_excerpts(file_urls[12:])
        check_rows = self._upload_clips("check", self.check_excerpts, CHECK_CLIPS_PER_CLASS)
        self._write_table("check.csv", check_rows)
        self.add_labelled_clips(INITIAL_CLIPS_PER_CLASS)

    def upload_recordings(self, night):
        """Upload each site's recordings of the day before `night`, which counts from 1."""
        day = self.first_day + timedelta(days=night - 1)
        for site_index, label in enumerate(self.labels):
            for hour in RECORDING_HOURS:
                url = f"{self.bucket_url}/incoming/site{site_index}/{day:%Y%m%d}_{hour:02}0000.wav"
                _write_audio(url, _read_excerpt(*self.site_excerpts[label].pop()))
                self.recording_urls.append(url)

    def add_labelled_clips(self, clips_per_class=1):
        """Add clips to `labels.csv`. One of them has a wrong label."""
        rows = self._upload_clips("clips", self.training_excerpts, clips_per_class)
        mislabelled_row = self.rng.choice(rows)
        mislabelled_row["label"] = self.rng.choice(
            [label for label in self.labels if label != mislabelled_row["true_label"]]
        )
        self.training_rows += rows
        self._write_table("labels.csv", self.training_rows)
        return "new labels"

    def correct_label(self):
        """Correct one wrong label in `labels.csv`, or add clips if there is none."""
        wrong_rows = [row for row in self.training_rows if row["label"] != row["true_label"]]
        if not wrong_rows:
            return self.add_labelled_clips()
        row = self.rng.choice(wrong_rows)
        row["label"] = row["true_label"]
        self._write_table("labels.csv", self.training_rows)
        return "correction"

    def move_files(self):
        """Move some recordings and one labelled clip to other directories."""
        directory_name = f"moved{self.rng.randrange(1000)}"

        def move_file(url):
            root_name, *_, parent_name, name = url.removeprefix(f"{self.bucket_url}/").split("/")
            new_url = f"{self.bucket_url}/{root_name}/{directory_name}/{parent_name}/{name}"
            objects.write_bytes(new_url, objects.read_bytes(url))
            return new_url

        self._replace_files(move_file)
        return "moves"

    def convert_files(self):
        """Convert some recordings and one labelled clip from WAV to FLAC, or back."""

        def convert_file(url):
            stem, _, suffix = url.rpartition(".")
            new_url = f"{stem}.{'flac' if suffix == 'wav' else 'wav'}"
            samples, _ = soundfile.read(io.BytesIO(objects.read_bytes(url)), dtype="int16")
            _write_audio(new_url, samples)
            return new_url

        self._replace_files(convert_file)
        return "conversions"

    def _replace_files(self, write_successor):
        """Replace random files with `write_successor(url)`, which returns the new file's URL."""

        def replace_file(url):
            if (new_url := write_successor(url)) != url:
                objects.remove_file(url)
            return new_url

        for index in self.rng.sample(range(len(self.recording_urls)), FILES_PER_CHANGE):
            self.recording_urls[index] = replace_file(self.recording_urls[index])
        row = self.rng.choice(self.training_rows)
        row["path"] = replace_file(row["path"])
        self._write_table("labels.csv", self.training_rows)

    def _shuffle_excerpts(self, file_urls):
        """Return the (file URL, start in seconds) of every excerpt, in random order."""
        starts = range(0, SOURCE_SECONDS, CLIP_SECONDS)
        excerpts = [(url, start) for url in file_urls for start in starts]
        return self.rng.sample(excerpts, len(excerpts))

    def _upload_clips(self, directory_name, excerpts_by_label, clips_per_class):
        """Upload unused excerpts of each class, and return their table rows."""
        rows = []
        for class_index, label in enumerate(self.labels):
            for _ in range(clips_per_class):
                source_url, start = excerpts_by_label[label].pop()
                group = source_url.rpartition("/")[2].partition(".")[0]
                url = f"{self.bucket_url}/{directory_name}/class{class_index}/{group}-{start}.wav"
                _write_audio(url, _read_excerpt(source_url, start))
                rows.append({"path": url, "label": label, "group": group, "true_label": label})
        return rows

    def _write_table(self, name, rows):
        text = io.StringIO()
        writer = csv.DictWriter(text, ["path", "label", "group"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
        objects.write_bytes(f"{self.bucket_url}/{name}", text.getvalue().encode())


@cache
def _read_source(path):
    samples, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples[:, 0], sample_rate, SAMPLE_RATE)


def _read_excerpt(path, start_seconds):
    return _read_source(path)[start_seconds * SAMPLE_RATE :][: CLIP_SECONDS * SAMPLE_RATE]


def _write_audio(url, samples):
    encoded = io.BytesIO()
    soundfile.write(encoded, samples, SAMPLE_RATE, "PCM_16", format=url.rpartition(".")[2])
    objects.write_bytes(url, encoded.getvalue())
