"""What this machine's processor is good at."""

from functools import cache

from llvmlite import binding


@cache
def has(feature: str) -> bool:
    """By LLVM's name for it, such as `avx512f`."""
    return bool(binding.get_host_cpu_features().get(feature))


def multiplies_bf16() -> bool:
    return has("avx512bf16")
