"""What one function's code is, whatever its comments and layout, and what it reads to work out its answer."""

import ast
import dis
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

#: Calls that only report or wait, and calls that end the run.
IDLE_CALLS = frozenset({"print", "sleep", "debug", "info", "warning", "warn"})
ENDING_CALLS = frozenset({"exit", "_exit", "kill", "abort", "raise_signal"})
#: Calls that only look at their arguments.
LOOKING_CALLS = frozenset({"len", "next", "abs", "min", "max", "sum", "any", "all", "int", "float", "str", "range"})
#: Instructions that depend on the layout, or on where the function was defined.
PADDING = frozenset({"NOP", "PUSH_NULL", "EXTENDED_ARG", "RESUME", "COPY_FREE_VARS", "NOT_TAKEN"})
SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_DEREF": "LOAD_GLOBAL"}


class Key(NamedTuple):
    """A constant in square brackets."""

    key: Any


class Read(NamedTuple):
    """A name and the attributes and keys that follow it, as in `case.mesh["cells"]`."""

    name: str
    steps: tuple[str | Key, ...] = ()
    called: bool = False


@dataclass(frozen=True)
class Code:
    #: Its syntax tree, or None where Python has not kept the source, as at the prompt.
    source: list[Any] | None
    instructions: list[Any]
    global_names: frozenset[str]
    #: The top-level modules that it imports itself.
    imports: frozenset[str]
    reads: tuple[Read, ...]
    texts: tuple[str, ...]


@lru_cache(maxsize=1024)
def read_code(code: CodeType, file: str) -> Code:
    """`file` is given apart, since equal code from two files compares equal."""
    instructions = list(_all_instructions(code))
    names = frozenset(step.argval for step in instructions if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    imports = frozenset(step.argval.partition(".")[0] for step in instructions if step.opname == "IMPORT_NAME")
    if (node := _definition(code, file)) is None:
        reads = [Read(name) for name in (*code.co_varnames, *code.co_freevars, *sorted(names))]
        texts = [constant for constant in code.co_consts if isinstance(constant, str)]
        return Code(None, _normalised(code), names, imports, tuple(reads), tuple(texts))
    body = [node.body] if isinstance(node, ast.Lambda) else node.body[ast.get_docstring(node) is not None :]
    # A second reading knows which variables the first found in use.
    reader = _Reader(body, used={read.name for read in _Reader(body, used=None).reads})
    return Code(
        _syntax(body), _normalised(code), names, imports, tuple(dict.fromkeys(reader.reads)), tuple(reader.texts)
    )


def _syntax(node: Any) -> Any:
    """Unlike `ast.dump` and `ast.unparse`, this is the same in every Python, which add empty fields and pieces."""
    if isinstance(node, list):
        return [_syntax(part) for part in node]
    if isinstance(node, ast.JoinedStr):
        return _syntax([part for part in node.values if getattr(part, "value", None) != ""])
    if isinstance(node, ast.AST):
        return [type(node).__name__, {key: _syntax(v) for key, v in ast.iter_fields(node) if v is not None and v != []}]
    return repr(node)


def _all_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_instructions(constant)


def _normalised(code: CodeType) -> list[Any]:
    """What really runs. The file that `source` comes from may have been edited since it was imported."""
    found: list[Any] = [code.co_varnames[: code.co_argcount]]
    for step in dis.get_instructions(code):
        if step.opname in PADDING:
            continue
        argument = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(argument, CodeType):
            argument = _normalised(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        found.append([SYNONYMS.get(step.opname, step.opname), None if step.opcode in dis.hasjrel else repr(argument)])
    return found


def _definition(code: CodeType, file: str) -> ast.FunctionDef | ast.Lambda | None:
    linecache.checkcache(file)
    try:
        definitions = _definitions("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return None
    found = definitions.get((code.co_name, code.co_firstlineno), [])
    # Of several lambdas on a line, it is the innermost whose body holds all the instructions.
    places = [(line, start) for line, _, start, end in code.co_positions() if line and start and end]
    for node in reversed(found):
        body = node.body
        if isinstance(body, list) or len(found) == 1:
            return node
        first, last = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
        inside = [first <= place < last for place in places if place != (node.lineno, node.col_offset)]
        if inside and all(inside):
            return node
    return None


@lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]]:
    """By name and first line, the outer ones first."""
    found: dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault((node.name, first), []).append(node)
    return found


class _Reader(ast.NodeVisitor):
    """Collects what an answer can depend on. What only decides whether a run fails, or what it prints, is left out."""

    def __init__(self, body: list[Any], used: set[str] | None) -> None:
        self.reads: list[Read] = []
        self.texts: list[str] = []
        self._used = used
        self._visit_all(body)

    def visit(self, node: ast.AST) -> None:
        match node:
            case ast.If(test=test, body=body, orelse=rest) if _gives_no_answer(body):
                self._visit_test(test)
                self._visit_all(rest)
            case ast.IfExp(test=test, body=one, orelse=other) if _is_nan(one) or _is_nan(other):
                self._visit_test(test)
                self._visit_all([one, other])
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                # A flag that only such tests read is part of them.
                is_flag = isinstance(value, ast.Compare | ast.BoolOp) and self._used and name not in self._used
                (self._visit_test if is_flag else self.visit)(value)
            case ast.Assert(test=test):
                self._visit_test(test)
            case ast.Raise():
                pass
            case ast.Expr(value=ast.Call(keywords=keywords) as call) if _callee(call) in IDLE_CALLS:
                # What is printed to a file may be a solver's input.
                if any(keyword.arg == "file" for keyword in keywords):
                    self.generic_visit(node)
            case ast.Constant(value=str(text)):
                self.texts.append(text)
            case ast.Call(func=function, args=arguments, keywords=keywords) if read := _as_read(function):
                self.reads.append(read._replace(called=True))
                self._visit_all([*arguments, *keywords])
            case _ if read := _as_read(node):
                self.reads.append(read)
            case _:
                self.generic_visit(node)

    def _visit_all(self, nodes: list[Any]) -> None:
        for node in nodes:
            self.visit(node)

    def _visit_test(self, test: ast.expr) -> None:
        """A test may do the work itself, as in `if subprocess.run(line).returncode: raise ...`."""
        for node in ast.walk(test):
            if isinstance(node, ast.NamedExpr):
                self.visit(node.value)
            elif isinstance(node, ast.Call) and _callee(node) not in LOOKING_CALLS:
                if node.args or node.keywords:
                    self.visit(node)
                elif read := _as_read(node.func):
                    self.reads += [read._replace(called=True)] * (not read.steps or read.name == "self")


def _as_read(node: ast.AST) -> Read | None:
    step: str | Key
    match node:
        case ast.Name(id=name):
            return Read(name)
        case ast.Attribute(value=owner, attr=attribute):
            step = attribute
        case ast.Subscript(value=owner, slice=ast.Constant(value=key)):
            step = Key(key)
        case _:
            return None
    read = _as_read(owner)
    return read and read._replace(steps=(*read.steps, step))


def _callee(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", getattr(call.func, "id", None))


def _is_nan(node: ast.expr | None) -> bool:
    return node is not None and ast.unparse(node).lower().rpartition(".")[2] in ("nan", "float('nan')")


def _gives_no_answer(body: list[ast.stmt]) -> bool:
    """Whether these statements fail the run, or only report."""
    calls = [_callee(s.value) if isinstance(s, ast.Expr) and isinstance(s.value, ast.Call) else None for s in body]
    last = body[-1]
    fails = isinstance(last, ast.Raise) or (isinstance(last, ast.Return) and _is_nan(last.value))
    return fails or calls[-1] in ENDING_CALLS or IDLE_CALLS.issuperset(calls)
