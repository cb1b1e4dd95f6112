# ruff: noqa
# TEMPORARY
from mfbo.gp.priors import *
from mfbo.gp.fitting import most_probable, LogLikelihood
