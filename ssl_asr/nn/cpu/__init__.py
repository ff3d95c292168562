"""Kernels for x86 CPUs, compiled by numba on first use and then kept on disk."""
