"""Records work in a CUDA graph."""

import torch


def record(step):
    """A CUDA graph of ``step()``, and the tensors that each replay writes.

    Recording fails if anything waits for the device, so ``step`` first runs once to warm up.
    """
    side_stream = torch.cuda.Stream()
    with torch.cuda.stream(side_stream):
        side_stream.wait_stream(torch.cuda.default_stream())
        step()
    torch.cuda.synchronize()

    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        outputs = step()
    return recording, outputs
