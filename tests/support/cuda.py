"""Load for a real GPU, through the driver's own library: no CUDA toolkit is needed.

As a script, it keeps the first visible GPU busy for the given share of each second.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
import time

import pynvml
import pytest

SPIN = b"""
.version 6.0
.target sm_60
.address_size 64
.visible .entry spin(.param .u64 nanoseconds)
{
    .reg .u64 length, start, elapsed;
    .reg .pred more;
    ld.param.u64 length, [nanoseconds];
    mov.u64 start, %globaltimer;
again:
    mov.u64 elapsed, %globaltimer;
    sub.u64 elapsed, elapsed, start;
    setp.lt.u64 more, elapsed, length;
    @more bra again;
    ret;
}
"""
PERIOD = 0.1


def whole_gpu_or_skip():
    """The UUID of a card that is not in MIG mode."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        pytest.skip(f"needs an NVIDIA GPU: {error}")
    try:
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                pynvml.nvmlDeviceGetUtilizationRates(handle)
                return pynvml.nvmlDeviceGetUUID(handle)
    finally:
        pynvml.nvmlShutdown()
    return pytest.skip("needs an NVIDIA GPU that is not in MIG mode")


@contextlib.contextmanager
def cuda_load(uuid, share=1.0):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": uuid}
    child = subprocess.Popen([sys.executable, __file__, str(share)], env=environment)
    try:
        yield child
    finally:
        status = child.poll()
        child.kill()
        child.wait()
        assert status is None, f"the CUDA load exited with status {status}"


def spin(share):
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        if code := getattr(driver, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {code}")

    device = ctypes.c_int()
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), SPIN)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    nanoseconds = ctypes.c_uint64(int(share * PERIOD * 1e9))
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
    parent = os.getppid()
    while os.getppid() == parent:
        started = time.monotonic()
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")
        time.sleep(max(0, started + PERIOD - time.monotonic()))


if __name__ == "__main__":
    spin(float(sys.argv[1]))
