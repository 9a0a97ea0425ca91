"""The README of an exported model."""

import re

from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.records import ModelCard

LICENCES = {  # As listed on the Hugging Face hub.
    **dict.fromkeys(("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"), "Apache-2.0"),
    **dict.fromkeys(("timm/convnext_tiny.fb_in22k", "laion/clap-htsat-fused"), "Apache-2.0"),
    **dict.fromkeys(("openai/whisper-tiny", "openai/whisper-small"), "Apache-2.0"),
    "MIT/ast-finetuned-audioset-10-10-0.4593": "BSD-3-Clause",
}
NOT_RECORDED_TEXT = "Not recorded. `asc report` shows them, in the store that the model came from."
PACKAGE_USAGE = """\
```python
from asc_pipeline import load_model

for entry in load_model(".").predict("recording.wav", timeline=True):
    print(entry.start, entry.end, entry.label, entry.confidence, entry.flag)
```"""
RUNTIME_USAGE_TEMPLATE = """\
`model.onnx` needs only ONNX Runtime and NumPy.
This reads `recording.wav`, a 16-bit file at {sample_rate:,} Hz:

```python
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the import, or it reports to Microsoft.
import json, wave, numpy as np, onnxruntime

model = onnxruntime.InferenceSession("model.onnx")
about, file = model.get_modelmeta().custom_metadata_map, wave.open("recording.wav")
assert (file.getframerate(), file.getsampwidth()) == ({sample_rate}, 2), "Convert the file first."
for _ in range(0, max(1, file.getnframes() - {min_sample_count}), {sample_count}):
    audio = np.frombuffer(file.readframes({sample_count}), "<i2").reshape(-1, file.getnchannels())
    probabilities, flags = model.run(None, {{"audio": audio.mean(1, "float32")[None] / 32768}})
    classes, flag = np.array(json.loads(about["classes"])), json.loads(about["flags"])[flags[0]]
    print(flag or {label_expression})
```

`audio` is float32 (segment, sample), in mono, with segments of about {segment_seconds:g} s.
`probabilities` is {output_shape}.
`flags` is 0, or else 1 for silence and 2 for audio unlike the training data;
those segments have no label."""


def render_readme(card: ModelCard, *, onnx: bool) -> str:
    """Return the README in Markdown. With `onnx`, its example uses ONNX Runtime alone."""
    score_lines = [f"- {name.capitalize()}: {score:.1%}" for name, score in card.scores.items()]
    licence_lines = [
        f"- {_format_code_span(source)}: {LICENCES.get(source, 'see its source')}"
        for source in card.weights or ()
    ]
    sections = [
        f"# {_format_code_span(card.run)}",
        f"A model of {card.parts.task} in audio, exported from asc-pipeline.",
        "## Using it",
        _render_runtime_usage(card) if onnx else PACKAGE_USAGE,
        "## Classes",
        ", ".join(map(_format_code_span, card.parts.classes)),
        "## Cross-validated scores",
        "\n".join(score_lines) or NOT_RECORDED_TEXT,
        "## Pretrained weights and their licences",
        NOT_RECORDED_TEXT if card.weights is None else "\n".join(licence_lines) or "None.",
        "The terms of the training audio may apply too.",
    ]
    return "\n\n".join(sections) + "\n"


def _render_runtime_usage(card: ModelCard) -> str:
    """Fill in `RUNTIME_USAGE_TEMPLATE` for the audio settings and problem type of `card`."""
    audio, problem_type = card.audio, get_problem_type(card.parts.task)
    scores, output_shape = "probabilities[0]", "(segment, class)"
    if problem_type.is_timed:
        scores += ".max(0)"
        output_shape = "(segment, window, class), with equal windows about `step_seconds` long"
    selection = (
        ' >= json.loads(about["thresholds"])' if problem_type.is_multi_label else ".argmax()"
    )
    return RUNTIME_USAGE_TEMPLATE.format(
        min_sample_count=audio.sample_rate // 2,
        sample_rate=audio.sample_rate,
        sample_count=round(audio.sample_rate * audio.segment_seconds),
        segment_seconds=audio.segment_seconds,
        label_expression=f"classes[{scores}{selection}]",
        output_shape=output_shape,
    )


def _format_code_span(text: str) -> str:
    """Return `text` as a Markdown code span, so that no label is interpreted as markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    content = f" {text} " if len(fence) > 1 else " ".join(text.split())
    return f"{fence}{content}{fence}"
