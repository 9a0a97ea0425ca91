"""Whitening, and the merging of neighbouring matches."""

import numpy as np

from asc_pipeline.analysis.similarity.ranking import Hit, Ranking, Whitener, select_hits


def test_whitener_with_device_shifts_ranks_by_sound_and_not_by_device():
    generator = np.random.default_rng(0)
    sounds, device_offset = generator.normal(size=(4, 40)), 3 * generator.normal(size=40)
    labels = np.arange(200) % 4
    is_other_device = (labels == 0) | (generator.random(200) < 0.2)
    sketches = generator.normal(sounds[labels] + is_other_device[:, None] * device_offset, 0.3)
    device_shifts = generator.normal(np.outer([1, 0.5, -0.5], device_offset), 0.1)

    def compute_precision(shifts):
        whitener = Whitener.fit(sketches, 1, shifts)
        top_indices = np.argsort(-whitener(sketches) @ whitener(sounds[:1])[0])[:50]
        return np.mean(labels[top_indices] == 0)

    assert compute_precision(None) < 0.5
    assert compute_precision(device_shifts) == 1


def test_select_hits_merges_neighbours_within_one_clip():
    similarities = np.float32([0, 0.75, 1, 0.5, 0, 0, 0])
    order = np.argsort(-similarities, kind="stable")
    ranking = Ranking(order, similarities[order], similarities)
    hits = select_hits(ranking, np.array([0, 0, 0, 1, 1, 1, 1]), max_count=2)
    assert hits == [Hit(1, 2, 2, 1), Hit(3, 3, 3, 0.5)]
