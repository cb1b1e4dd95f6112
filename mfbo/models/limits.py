# ruff: noqa
# TEMPORARY
from mfbo.gp.limits import *

