# ruff: noqa
# TEMPORARY
from mfbo.gp.mixture import *
Law = Marginals
