# ruff: noqa
# TEMPORARY
from mfbo.gp.scaling import *

