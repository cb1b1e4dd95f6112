import argparse
import importlib

import pandas as pd

from benchmarks import coverage
from benchmarks.coverage import PROBLEMS
from benchmarks.coverage.family import KINDS, draw
from benchmarks.markdown import markdown_table

GROUPS = ["all", *KINDS, "1-3 inputs", "4-10 inputs", "misleading"]

parser = argparse.ArgumentParser(description=coverage.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("modules", nargs="*", default=list(PROBLEMS), metavar="QUANTITY", help=f"of {', '.join(PROBLEMS)}")
parser.add_argument("--problems", type=int, help=f"a multiple of 12 balances the kinds; default: {PROBLEMS}")
parser.add_argument("--first", type=int, default=0, help="the first problem's seed")
arguments = parser.parse_args()

shares = pd.DataFrame(
    {"quantity": quantity, "group": group, "held": float(held)}
    for name in arguments.modules
    for problem in map(draw, range(arguments.first, arguments.first + (arguments.problems or PROBLEMS[name])))
    for quantity, held in importlib.import_module(f"benchmarks.coverage.{name}").trial(problem).items()
    for group in problem.groups
)
table = shares.pivot_table("held", "quantity", "group", sort=False).reindex(columns=GROUPS).map("{:.2f}".format)
table.insert(0, "problems", shares[shares.group == "all"].quantity.value_counts())
print(markdown_table(["quantity", *table], table.itertuples()))
