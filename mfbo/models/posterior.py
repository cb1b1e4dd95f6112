# ruff: noqa
# TEMPORARY
from mfbo.gp.posterior import *
matched = mixture_moments
