"""Simulates one thread block of a kernel, to estimate how often each instruction executes and what it accesses.

Only integers and predicates are computed, from sample values for the kernel arguments. Each loop is simulated for a
few iterations and the rest are extrapolated. Both sides of a comparison get the same sample values, so their totals
are for equal work.
"""
