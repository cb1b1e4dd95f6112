# ruff: noqa
# TEMPORARY
from mfbo.gp.training import *

