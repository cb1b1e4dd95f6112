"""Formulas in text: arithmetic on named inputs and outputs. The text is parsed and checked, never executed."""

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint

from mfbo import checks
from mfbo.space import Categorical, Space

MOST_CHARACTERS = 4000
Compiled = Callable[[Mapping[str, Any]], Any]

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log10", "sin", "cos", "tan")},
    "min": lambda *parts: reduce(np.minimum, parts),
    "max": lambda *parts: reduce(np.maximum, parts),
}
#: Of one vector, whose axis is the last. They keep it, so that numbers and vectors always broadcast.
REDUCTIONS: dict[str, Callable[..., Any]] = {"sum": np.sum, "mean": np.mean, "min": np.min, "max": np.max}
TINY = np.finfo(float).tiny
#: The limits on left - right.
LIMITS = {
    ast.LtE: (-np.inf, 0.0),
    ast.Lt: (-np.inf, -TINY),
    ast.GtE: (0.0, np.inf),
    ast.Gt: (TINY, np.inf),
    ast.Eq: (0.0, 0.0),
}


def parse(text: Any) -> ast.expr:
    if not isinstance(text, str) or len(text) > MOST_CHARACTERS:
        raise ValueError(f"{text!r:.80} must be a formula in quotes, of at most {MOST_CHARACTERS} characters.")
    try:
        tree = ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(
            f'{text!r:.200} is not a formula. Write it like "2 * a + b**2 <= 3", and equality as ==.'
        ) from None
    if sum(1 for _ in ast.walk(tree)) > 1000:
        raise ValueError(f"{text!r:.80} is too long. Split it into several.")
    return tree


def _name(node: ast.expr) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Subscript(value=ast.Name(id="x" | "y"), slice=ast.Constant(value=str(name))):
            return name
        case ast.Subscript(value=vector, slice=ast.Constant(value=int(position))) if _name(vector):
            return f"{_name(vector)}[{position}]"
    return None


def symbols(node: ast.AST) -> list[str]:
    """The names that a formula uses, `pi` among them."""
    if isinstance(node, ast.expr) and (name := _name(node)) is not None:
        return [name]
    parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return list(dict.fromkeys(name for part in parts for name in symbols(part)))


def _entries(node: ast.expr) -> slice | None:
    """What `[-1]` or `[2:5]` takes of a vector."""
    parts = [node.lower, node.upper, node.step] if isinstance(node, ast.Slice) else [node]
    try:
        ends = [part and ast.literal_eval(part) for part in parts]
    except ValueError:
        return None
    if not all(end is None or isinstance(end, int) for end in ends):
        return None
    return slice(*ends) if isinstance(node, ast.Slice) else slice(ends[0], (ends[0] or 0) + 1 or None)


def _compile(node: ast.expr, names: Collection[str], vectors: Collection[str]) -> Compiled:
    def applied(function: Callable[..., Any], nodes: list[ast.expr]) -> Compiled:
        parts = [_compile(part, names, vectors) for part in nodes]
        return lambda x: function(*[part(x) for part in parts])

    if (name := _name(node)) is not None:
        if name == "pi" and name not in names:
            return lambda x: np.pi
        checks.one_of("the name", name, names)
        return operator.itemgetter(name)
    match node:
        case ast.Constant(value=int(value) | float(value) | str(value)):
            constant = value if isinstance(value, str) else float(str(value * 1))
            return lambda x: constant
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in OPERATORS:
            return applied(OPERATORS[type(sign)], [operand])
        case ast.BinOp(op=sign, left=left, right=right) if type(sign) in OPERATORS:
            return applied(OPERATORS[type(sign)], [left, right])
        case ast.BoolOp(op=sign, values=values):
            return applied(lambda *parts: 1.0 * reduce(OPERATORS[type(sign)], parts), values)
        case ast.Compare(left=left, ops=signs, comparators=others) if all(type(sign) in OPERATORS for sign in signs):
            tests = [OPERATORS[type(sign)] for sign in signs]
            return applied(
                lambda *parts: 1.0 * reduce(np.logical_and, map(operator.call, tests, parts, parts[1:])),
                [left, *others],
            )
        case ast.Subscript(value=vector, slice=index) if _name(vector) in vectors and (entries := _entries(index)):
            return applied(lambda whole: whole[..., entries], [vector])
        case ast.Call(func=ast.Name(id=name), args=[vector], keywords=[]) if name in REDUCTIONS:
            if any(symbol in vectors for symbol in symbols(vector)):
                return applied(partial(REDUCTIONS[name], axis=-1, keepdims=True), [vector])
        case ast.Call(func=ast.Name(id=name), args=[_, *more] as arguments, keywords=[]) if name in FUNCTIONS:
            if bool(more) == (name in ("min", "max")):
                return applied(FUNCTIONS[name], arguments)
    raise ValueError(
        f"{ast.unparse(node)!r:.200} is not allowed in a formula. Use + - * / % and ** for a power, comparisons, "
        f"and, or, not, and the functions {', '.join(FUNCTIONS)}; and of a vector output, {', '.join(REDUCTIONS)}."
    )


def compiled_of(
    node: ast.expr, names: Collection[str], example: Mapping[str, Any], vectors: Collection[str] = ()
) -> Compiled:
    """Where a formula is undefined it is NaN, which meets no limit."""
    compiled = np.errstate(all="ignore")(_compile(node, names, vectors))
    try:
        compiled(example)
    except TypeError:
        raise ValueError(f"{ast.unparse(node)!r:.200} calculates with text. Compare text with == or != only.") from None
    return compiled


def function_of(name: str, text: Any) -> Callable[[float], float]:
    formula = compiled_of(parse(text), [name], {name: 1.0})
    return lambda value: float(formula({name: float(value)}))


def check_choices_in(tree: ast.expr, space: Space) -> set[str]:
    """Refuse a quoted word that is no choice of the categories in a formula. Returns those categories' names."""
    categories = {n: v.choices for n, v in zip(space.names, space.variables, strict=True) if isinstance(v, Categorical)}
    names = symbols(tree)
    used = categories.keys() & names
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value not in names:
            checks.one_of(
                "the choice", node.value, [choice for name in categories if name in used for choice in categories[name]]
            )
    return used


def input_constraints(text: Any, space: Space) -> list[Any]:
    """SciPy's constraints where the formula compares numbers, so that the search can follow their edge."""
    tree = parse(text)
    if not isinstance(tree, ast.Compare | ast.BoolOp) and not isinstance(getattr(tree, "op", None), ast.Not):
        raise ValueError(f'{text!r} compares nothing. Write it like "a + b <= 3".')
    example = dict(space.point(space.from_unit(np.full((1, space.dim), 0.5))[0]))
    formula = compiled_of(tree, space.names, example)
    used = check_choices_in(tree, space)
    if not isinstance(tree, ast.Compare) or used or any(type(sign) not in LIMITS for sign in tree.ops):
        return [lambda x: bool(formula(x))]
    constraints = []
    for sign, (left, right) in zip(tree.ops, pairwise([tree.left, *tree.comparators]), strict=True):
        gap, (low, high) = ast.BinOp(left, ast.Sub(), right), LIMITS[type(sign)]
        measure = compiled_of(gap, space.names, example)
        # A step this long, and a power of two, leaves the slopes free of the constant's rounding.
        origin, step = dict.fromkeys(space.names, 0.0), 2.0**200
        offset = measure(origin)
        if _degree(gap, space.names) > 1 or isinstance(sign, ast.Lt | ast.Gt) or not np.isfinite(offset):
            constraints.append(NonlinearConstraint(measure, low, high))
            continue
        slopes = [(measure(origin | {name: step}) - offset) / step for name in space.names]
        constraints.append(LinearConstraint([slopes], low - offset, high - offset))
    return constraints


def _degree(node: ast.expr, names: Collection[str]) -> int:
    """0 for a constant, 1 for a linear formula, and more for any other."""
    if _name(node) is not None:
        return int(_name(node) in names)
    match node:
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=operand):
            return _degree(operand, names)
        case ast.BinOp(op=ast.Add() | ast.Sub(), left=left, right=right):
            return max(_degree(left, names), _degree(right, names))
        case ast.BinOp(op=ast.Mult(), left=left, right=right):
            return _degree(left, names) + _degree(right, names)
        case ast.BinOp(op=ast.Div(), left=left, right=right):
            return _degree(left, names) + 2 * _degree(right, names)
    return 2 * any(_name(inner) in names for inner in ast.walk(node) if isinstance(inner, ast.expr))
