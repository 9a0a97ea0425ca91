"""Tests of the heads' stored tensor names."""

from dataclasses import fields

import numpy as np
import pytest

from asc_pipeline.models.heads.serialization import TENSOR_NAMES, deserialize_head, serialize_head
from asc_pipeline.models.heads.svm import LinearSvm


@pytest.mark.parametrize("head_type", TENSOR_NAMES)
def test_deserialize_head_restores_every_field(head_type):
    head = head_type(*range(len(fields(head_type))))
    assert deserialize_head(head_type, serialize_head(head)) == head


def test_serialize_head_uses_stored_names_and_omits_none():
    svm = LinearSvm(np.ones((2, 3)), np.ones(2), inverse_temperature=np.ones(1))
    assert set(serialize_head(svm)) == {"weights", "bias", "sharpness"}
