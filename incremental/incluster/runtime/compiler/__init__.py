"""The stages from a kernel's bytecode to machine code. Every edit to this package invalidates the kernel cache.

Numba's own driver optimizes each function and generates its machine code, then repeats both in every caller. Here
Numba only translates each kernel to LLVM bitcode, independently of its callees, and LLVM optimizes the linked result.
"""
