"""Finds out whether this process can train on a GPU, and if not, why and what to do."""

import re
import shutil

import torch

_FATAL_ERRORS = re.compile(r"CUDA (driver )?error|CUBLAS_STATUS|CUDNN_STATUS|can't allocate memory|bad_alloc")


def gpu_problem() -> str | None:
    """Returns None if a kernel runs on the GPU, or else the cause and advice, worded to follow "because"."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} has no CUDA. Install a CUDA build of torch and torchvision."
    if not torch.cuda.is_available():
        if not shutil.which("nvidia-smi"):
            return "no NVIDIA driver is found. Install one, or give the container or the Slurm job `--gpus`."
        return (
            f"torch, built for CUDA {torch.version.cuda}, sees no GPU. Check CUDA_VISIBLE_DEVICES, "
            "and that `nvidia-smi` shows that version of CUDA or a later one."
        )
    try:
        square = torch.ones(8, 8, device="cuda")
        (square @ square + square).sum().item()
    except RuntimeError as error:
        return cause_and_advice(error)
    return None


def cause_and_advice(error: BaseException) -> str:
    """Describes an error that torch raised on a device, with advice."""
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"
    remedies = {
        "no kernel image|ARCH_MISMATCH": f"This torch is built for {', '.join(torch.cuda.get_arch_list())}, "
        "which leaves out this card. Install a build for an older CUDA, or a newer one for a new card",
        "out of memory|ALLOC_FAILED|allocate memory": "Free the memory that other processes hold",
        "driver": "Update NVIDIA's driver, or install a build of torch for an older CUDA",
        "busy or unavailable": "Another process has exclusive use of the GPU. Wait for it, or use another",
        "CUDNN|cuDNN|libcu|libnv": "Reinstall torch, and take other CUDA libraries off LD_LIBRARY_PATH",
        "C compiler|Python\\.h|[Tt]riton": (
            "Install gcc and Python's headers, or set TORCH_DISABLE_NATIVE_JIT=1"
        ),
    }
    remedy = next((remedy for pattern, remedy in remedies.items() if re.search(pattern, str(error))), None)
    return f"{cause}. {remedy or 'Try it with CUDA_LAUNCH_BLOCKING=1, and report what that shows'}."


def free_gpu_bytes() -> int:
    return torch.cuda.mem_get_info()[0]


def is_fatal_to_the_process(error: BaseException) -> bool:
    """Returns whether the process must be replaced after this error.

    After a CUDA error every later call fails. After running out of memory, the memory may still be held.
    """
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_FATAL_ERRORS.search(str(error)))
