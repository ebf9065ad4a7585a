"""The changes: a condition is dropped or fixed, or a statement is left out."""

import ast
import gc
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


class Mutant(NamedTuple):
    path: str
    line: int
    change: str
    number: int
    """Among the changes to its file."""

    def __str__(self):
        return f"{self.path}:{self.line}: {self.change}"

    def apply(self):
        """Swap the code of the live function, so that every reference to it has the change."""
        module = import_module(
            self.path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        )
        tree = ast.parse(Path(self.path).read_text())
        function, node, replacement = list(_changes(tree))[self.number]
        tree = _Replacing(node, ast.copy_location(replacement, node)).visit(tree)
        compiled = compile(ast.fix_missing_locations(tree), module.__file__, "exec")
        first = min(each.lineno for each in [function, *function.decorator_list])
        where = module.__file__, function.name, first
        code = next(each for each in _code_in(compiled) if _place_of(each) == where)
        gc.unfreeze()  # tests/conftest.py has frozen them, which hides them from the list.
        live = [each for each in gc.get_objects() if type(each) is FunctionType]
        [original] = {each for each in live if _place_of(each.__code__) == where}
        original.__code__ = code


def mutants_of(path):
    changes = _changes(ast.parse(Path(path).read_text()))
    return [
        Mutant(str(path), node.lineno, f"{_brief(node)} -> {_brief(new)}", number)
        for number, (_, node, new) in enumerate(changes)
    ]


def _changes(tree):
    classes = [each for each in tree.body if isinstance(each, ast.ClassDef)]
    members = [*tree.body, *(member for each in classes for member in each.body)]
    for function in (each for each in members if isinstance(each, _FUNCTIONS)):
        for node in ast.walk(function):
            yield from ((function, *change) for change in _changes_to(node, function))


def _changes_to(node, function):
    match node:
        case ast.If(test) | ast.IfExp(test) if not _binds_a_name(test):
            yield test, ast.Constant(False)
            if not isinstance(test, ast.BoolOp):
                yield test, ast.Constant(True)
        case ast.comprehension(ifs=tests):
            yield from ((each, ast.Constant(True)) for each in tests if not _binds_a_name(each))
        case ast.BoolOp(operator, operands):
            neutral = isinstance(operator, ast.And)
            yield from ((e, ast.Constant(neutral)) for e in operands if not _binds_a_name(e))
        case ast.Expr(ast.Call() | ast.Await()) | ast.AugAssign() | ast.Delete():
            if function.name != "__init__":
                yield node, ast.Pass()
        case ast.Assign([ast.Attribute() | ast.Subscript()]) if function.name != "__init__":
            yield node, ast.Pass()


def _binds_a_name(node):
    return any(isinstance(each, ast.NamedExpr) for each in ast.walk(node))


def _brief(node):
    return " ".join(ast.unparse(node).split())[:90]


def _code_in(code):
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _code_in(each)


def _place_of(code):
    return code.co_filename, code.co_name, code.co_firstlineno


class _Replacing(ast.NodeTransformer):
    def __init__(self, old, new):
        self._old, self._new = old, new

    def visit(self, node):
        return self._new if node is self._old else self.generic_visit(node)
