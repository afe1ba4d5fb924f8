"""How a host object reaches the CUDA driver."""

from kathpy.aot.launchers.gpu import Driver, DriverLauncher
from kathpy.backends.ptx.module import assemble, entry_name
from kathpy.backends.rt import routine
from kathpy.bir.ir import Function, Value
from kathpy.bir.types import PTR

_MOST_DYNAMIC_SHARED = 8  # a function attribute


class CudaLauncher(DriverLauncher):
    libraries, windows_libraries, vendor = ("libcuda.so.1",), ("nvcuda.dll",), "the NVIDIA driver"
    launch, synchronize = "cuLaunchKernel", "cuStreamSynchronize"

    def image(self, function: Function) -> tuple[bytes, str, int]:
        text = assemble([function], self.target, self.options)
        return text.encode(), entry_name(function.name), function.attrs["shared_bytes"]

    def find_function(self, driver: Driver, cache: Value, image: Value, name: Value, shared: Value) -> Value:
        """A library, unlike a module, serves every context. A thread without a context gets the first GPU's."""
        b = driver.b

        def adopt_context() -> None:
            driver.call("cuCtxSetCurrent", driver.query("cuDevicePrimaryCtxRetain", driver.query("cuDeviceGet", 0)))

        def load() -> Value:
            return driver.query("cuLibraryGetKernel", driver.query("cuLibraryLoadData", image, 0, 0, 0, 0, 0, 0), name)

        driver.call("cuInit", 0)
        b.when(b.eq(driver.query("cuCtxGetCurrent"), 0), adopt_context)
        function = driver.query("cuKernelGetFunction", driver.cached(cache, load))
        driver.call("cuFuncSetAttribute", function, _MOST_DYNAMIC_SHARED, shared)
        return function

    def describe_error(self, driver: Driver, status: Value) -> Value:
        b, text = driver.b, driver.b.stack(8)
        b.call(driver.find("cuGetErrorString"), status, text)
        found = b.load(PTR, text)
        return b.select(b.is_null(found), routine.text(b, "unknown error"), found)
