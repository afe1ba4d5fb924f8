"""How a host object reaches the HIP runtime."""

from kathpy.aot.launchers.gpu import CACHE_BYTES, Driver, DriverLauncher
from kathpy.backends.amdgpu.compile import compile_unit
from kathpy.backends.amdgpu.elf import code_object
from kathpy.bir.ir import Function, Value
from kathpy.bir.types import PTR


class HipLauncher(DriverLauncher):
    libraries = "libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"
    windows_libraries = "amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"
    vendor, launch, synchronize = "the HIP runtime", "hipModuleLaunchKernel", "hipStreamSynchronize"

    def image(self, function: Function) -> tuple[bytes, str, int]:
        """The descriptor asks for all the LDS, so the launch asks for none."""
        return code_object(compile_unit([function], self.target, self.options)), function.name, 0

    def find_function(self, driver: Driver, cache: Value, image: Value, name: Value, shared: Value) -> Value:
        """A module belongs to one device, so the cache has a function for each."""
        b = driver.b
        slot = b.ptradd(cache, b.mul(b.and_(driver.query("hipGetDevice"), CACHE_BYTES // 8 - 1), 8))
        return driver.cached(slot, lambda: driver.query("hipModuleGetFunction",
                                                        driver.query("hipModuleLoadData", image), name))

    def describe_error(self, driver: Driver, status: Value) -> Value:
        return driver.b.call(driver.find("hipGetErrorString"), status, returns=PTR)
