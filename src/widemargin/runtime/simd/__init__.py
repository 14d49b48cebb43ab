"""A vector type for Numba, so that hot loops say what stays in registers.

A `Vector` is a few registers' worth of floats with the usual arithmetic; a number mixed with one is spread
over its lanes. It lowers to LLVM's portable vectors, which become AVX-512, AVX2 or NEON instructions.
Lanes never interact, except in `largest` and `total`, so results do not depend on the vector's width.
A *strip* is a stack of `DEPTH` vectors, one for each of as many rows of a matrix.
Offsets count elements of the flattened array and are not checked.

Each operation is a Numba intrinsic. Its Python function receives the *types* of the arguments, and returns
the call's signature with a function that emits the LLVM instructions for a `Call`.
"""
