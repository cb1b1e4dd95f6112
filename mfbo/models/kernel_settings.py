# ruff: noqa
# TEMPORARY
from mfbo.gp.kernel_settings import *

