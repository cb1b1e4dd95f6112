"""Levels modelled one after another, each given the posterior about those below.

`RecursiveCoKriging`, `NARGP` and `Automatic` are chains that differ in the forms of their links.
"""
