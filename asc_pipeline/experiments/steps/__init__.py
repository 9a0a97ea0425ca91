"""The cached steps of a run: training, clustering, PCA, head fitting and scoring.

A step computes its key without PyTorch, which it imports only in `compute`.
"""
