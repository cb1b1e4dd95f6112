import argparse
import importlib

import pandas as pd

from benchmarks import coverage
from benchmarks.coverage.family import KINDS, draw

COLUMNS = ["all", *KINDS, "1-3 inputs", "4-10 inputs", "helpful", "misleading"]

parser = argparse.ArgumentParser(description=coverage.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("modules", nargs="*", default=coverage.MODULES, metavar="QUANTITY", help=str(coverage.MODULES))
parser.add_argument("--problems", type=int, default=120, help="a multiple of 12 balances the kinds")
parser.add_argument("--first", type=int, default=0, help="the first problem's seed")
arguments = parser.parse_args()

rows = [
    {"quantity": quantity, "group": group, "held": float(held)}
    for name in arguments.modules
    for problem in map(draw, range(arguments.first, arguments.first + arguments.problems))
    for quantity, held in importlib.import_module(f"benchmarks.coverage.{name}").trial(problem).items()
    for group in problem.groups
]
table = pd.DataFrame(rows).pivot_table("held", "quantity", "group", sort=False).reindex(columns=COLUMNS)
print(table.to_string(float_format="{:.3f}".format))
