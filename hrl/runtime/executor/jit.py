"""Compiles routines for this processor with llvmlite's LLVM, and keeps them on disk."""

import ctypes
import platform
import threading
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import binding

from hrl.errors import UserError
from hrl.runtime.cache import cached
from hrl.runtime.executor import routines
from hrl.runtime.executor.vectors import Code

DIGEST_BYTES = 32


class Processor(NamedTuple):
    """What the routines are compiled for."""

    name: str
    features: str
    lanes: int  # the floats in a vector
    tile_width: int  # the vectors in a row of a product's tile, for which there are registers


@cache
def host() -> Processor | None:
    """This machine's processor; None if it cannot multiply and add vectors in one instruction."""
    name = binding.get_host_cpu_name()
    if platform.machine().lower() in ("arm64", "aarch64"):
        return Processor(name, "+neon", 4, 4)
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return None
    features = binding.get_host_cpu_features()
    if not (features.get("avx2") and features.get("fma")):
        return None
    is_wide = features.get("avx512f") and features.get("avx512bw")
    return Processor(name, features.flatten(), *((16, 4) if is_wide else (8, 2)))


def _sealed(code: bytes) -> bytes:
    return sha256(code).digest() + code


class Compiler:
    """Gives the address of each routine's machine code, which stays in memory."""

    def __init__(self, processor: Processor) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        self.processor, self._lock = processor, threading.Lock()
        self._machine = binding.Target.from_triple(
            binding.get_process_triple()
        ).create_target_machine(processor.name, processor.features, jit=True)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), self._machine)
        sources = b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
        self._version = sha256(sources).hexdigest(), binding.llvm_version_info, self._machine.triple
        self._addresses: dict[Any, int] = {}
        # A function of this kind lets go of Python's lock while it runs.
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self.address(routines.run))

    def address(self, routine: Callable[..., None], *options: Any) -> int:
        """That of the code which `routine(code, *options)` writes."""
        with self._lock:
            if (routine, options) not in self._addresses:
                self._addresses[routine, options] = self._load(routine, options)
            return self._addresses[routine, options]

    def _load(self, routine: Callable[..., None], options: tuple[Any, ...]) -> int:
        name = f"{routine.__name__}_{sha256(repr(options).encode()).hexdigest()[:16]}"

        def compiled() -> bytes:
            routine(code := Code(name), *options)
            module = binding.parse_assembly(code.text())
            module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
            module.verify()
            return _sealed(self._machine.emit_object(module))

        try:
            path = cached("routines", [self._version, self.processor, name], ".bin", compiled)
            if (data := path.read_bytes()) != _sealed(data[DIGEST_BYTES:]):
                path.unlink()  # damaged code would crash the process
                data = compiled()
        except (UserError, OSError):  # without a cache, each run spends a second on compiling
            data = compiled()
        self._engine.add_object_file(binding.ObjectFileRef.from_data(data[DIGEST_BYTES:]))
        self._engine.finalize_object()
        return self._engine.get_function_address(name)
