"""The backends that this machine can test, and the device that each runs on."""

ATTENTION_BACKENDS = ["torch", "cpu"]
KERNEL_BACKENDS = ["cpu"]


def device_of(backend):
    return "cpu"
