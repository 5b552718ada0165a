"""Skipping a test for want of what a machine may lack. With --no-skips, that fails it."""

import functools
import subprocess

import pytest


def need(present, what):
    if not present:
        pytest.skip(f"needs {what}")


def need_bubblewrap():
    need(_can_confine(), "bubblewrap, and leave to create namespaces")


def need_embedding_model():
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    need(isinstance(cached, str), "the embedding model, which `make install` downloads")


@functools.cache
def _can_confine():
    probe = ["env", "bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return subprocess.run(probe, capture_output=True).returncode == 0
