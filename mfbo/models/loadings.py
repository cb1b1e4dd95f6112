# ruff: noqa
# TEMPORARY
from mfbo.gp.loadings import *

