"""The CUDA build has another version of libtorch, with other CPU kernels."""

import pytest


@pytest.mark.usefixtures("stand_in")
def test_every_cpu_backend_conforms(run):
    backends = "native,math,flash,flash_varlen"
    printed = run("torchlap", "conform", "--device", "cpu", "--backends", backends).stdout
    assert printed.count(" passed, 0 failed") == 4
