"""Device selection, bf16 support and memory limits."""

import copy
import ctypes
import math
import os
import platform
from pathlib import Path

import torch

from livestock_vision.errors import InputError
from livestock_vision.networks.base import Network

# Parameters of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4

_CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
_PROBE_IMAGE_SIZE = 64


def get_default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def resolve_device(name: str | None) -> torch.device:
    """Return the device called `name`, or the default device for None.

    Raises:
        InputError: If a tensor cannot be allocated on the device.
    """
    try:
        return torch.empty(0, device=name or get_default_device()).device
    except (RuntimeError, AssertionError):
        raise InputError(f"The device {name} is not available. Use cpu, or cuda on a machine with a GPU.") from None


def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bf16 instructions. Emulated bf16 is several times slower than fp32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    has_avx512_bf16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and has_avx512_bf16


def retain_freed_memory() -> None:
    """Stop glibc from returning freed feature maps to the kernel, which causes page faults on every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_MAX, 0)


def get_memory_limit() -> float:
    """Return the physical memory in bytes, or the container's limit if that is lower.

    The result is infinite on Windows, where an excessive allocation fails instead of killing the process.
    """
    if not hasattr(os, "sysconf"):
        return math.inf
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cgroup_limit = _CGROUP_MEMORY_LIMIT_PATH.read_text().strip() if _CGROUP_MEMORY_LIMIT_PATH.exists() else ""
    return min(physical_bytes, int(cgroup_limit)) if cgroup_limit.isdecimal() else physical_bytes


def estimate_training_bytes_per_pixel(network: Network) -> float:
    """Estimate the memory saved for the backward pass per input pixel, from its growth between two batch sizes."""
    network = copy.deepcopy(network)
    bytes_for_two_images = _measure_saved_bytes(network, batch_size=2)
    bytes_for_four_images = _measure_saved_bytes(network, batch_size=4)
    return (bytes_for_four_images - bytes_for_two_images) / (2 * _PROBE_IMAGE_SIZE**2)


def _measure_saved_bytes(network: Network, batch_size: int) -> int:
    bytes_by_address: dict[int, int] = {}

    def record_storage(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        bytes_by_address[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        network(torch.zeros(batch_size, _PROBE_IMAGE_SIZE, _PROBE_IMAGE_SIZE, 3, dtype=torch.uint8))
    return sum(bytes_by_address.values())
