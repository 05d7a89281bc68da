"""Quantised weights: their formats, the programs for those, and the tensor that holds one."""
