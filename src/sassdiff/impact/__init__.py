"""Heuristics that detect the causes of a change and estimate its performance impact. Proofs must not use them."""
