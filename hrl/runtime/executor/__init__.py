"""Runs the kernels of a trace as one call of machine code, which does not hold Python's lock.

`lowering` turns each of torch's kernels into instructions. An instruction names one of the
`routines` and the addresses and strides of its operands, so a routine serves every shape. Routines
are written in `vectors`' terms, and `jit` has LLVM compile them for this processor.
"""
