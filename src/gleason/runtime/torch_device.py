"""Configuring PyTorch for a job's cores or device."""

import torch

from gleason.runtime.resources import WorkerResources


def configure_torch_device(resources: WorkerResources) -> torch.device:
    """Set PyTorch's thread count and current GPU from `resources`, and return the device."""
    torch.set_num_threads(resources.threads)  # Dask starts its workers with one OpenMP thread.
    device = torch.device(resources.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_gpu_memory_bytes(device: torch.device) -> int:
    """Return the total memory of `device` if it is a CUDA GPU, and otherwise 0."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the generators of the CPU and `device`.

    `torch.manual_seed` also queues calls for absent devices, which takes longer than a step.
    """
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
