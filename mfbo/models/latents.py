# ruff: noqa
# TEMPORARY
from mfbo.gp.kernels import *
Grainy = Nugget
