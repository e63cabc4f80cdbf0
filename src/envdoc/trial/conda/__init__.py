"""conda's packages: what a prefix has, what the channels have, and a prefix made of exact builds.

Call `solver.require` before importing `channels`, `records` or `prefix`, which import py-rattler.
"""
