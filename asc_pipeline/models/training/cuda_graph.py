"""Captures a training step as a CUDA graph, which is then replayed for every batch.

A GPU runs a small batch's kernels faster than Python can launch them. A replay launches them all.
"""

import threading
from collections.abc import Callable

import torch
from torch import Tensor, nn

WARM_UP_CALL_COUNT = 2  # Calls in which the libraries select kernels and allocate memory

# Takes patches and targets, sets the network's gradients, and returns the loss.
GradientFunction = Callable[[Tensor, Tensor], Tensor]

_capture_lock = threading.Lock()  # PyTorch allows one capture at a time.


def capture_cuda_graph(
    compute_gradients: GradientFunction, network: nn.Module, patches: Tensor, targets: Tensor
) -> GradientFunction:
    """Return an equivalent of `compute_gradients` for batches with the shapes of this one.

    The weights and batch normalisation statistics of `network` are left unchanged.
    """
    static_patches, static_targets = patches.float().clone(), targets.clone()
    saved_buffers = [buffer.clone() for buffer in network.buffers()]
    with _capture_lock, torch.cuda.device(patches.device):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALL_COUNT):
                compute_gradients(static_patches, static_targets)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            static_loss = compute_gradients(static_patches, static_targets)
    for buffer, saved_buffer in zip(network.buffers(), saved_buffers, strict=True):
        buffer.copy_(saved_buffer)

    def replay_graph(patches: Tensor, targets: Tensor) -> Tensor:
        static_patches.copy_(patches)
        static_targets.copy_(targets)
        graph.replay()
        return static_loss

    return replay_graph
