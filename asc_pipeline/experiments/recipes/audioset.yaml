description: CLAP and AST, which were trained on general sound. It needs the extra `transformers`.

audio:
  sample_rate: 48000
  segment_seconds: 10

branches:
  clap:
    network: {kind: transformers, sample_rate: 48000, seconds: 10}
    weights: {source: laion/clap-htsat-fused, revision: 365dea6ef167def6676140ed93bbc43f84dabb28}
    frozen: true
  ast:
    network: {kind: transformers, sample_rate: 16000, seconds: 10}
    weights:
      source: MIT/ast-finetuned-audioset-10-10-0.4593
      revision: f826b80d28226b62986cc218e5cec390b1096902
    frozen: true

robustness: {copies: 2, seconds: 10, weight: 0.25, most_clips: 500}
pooling: {method: mean, standardise: true}
pca: {variance: 0.99, components: 768, from_rows: 8000}
svm: {c: 2.5, scheme: rest, loss: squares, balanced: true}
