import pytest


@pytest.fixture(scope="session")
def stand_in(build):
    """The environment in which programs run on the CUDA stand-in."""
    if not (build / "bin/example_warp_cuda_test").exists():
        pytest.skip("this libtorch has no CUDA")
    return {"LD_PRELOAD": str(build / "lib/libcuda_stand_in.so")}
