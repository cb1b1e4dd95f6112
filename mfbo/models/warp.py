# ruff: noqa
# TEMPORARY
from mfbo.gp.warp import *

