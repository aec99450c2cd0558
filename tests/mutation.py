"""Plant errors by rule, and see that the tests fail: ``python -m tests.mutation [name ...]``.

Names narrow the study to the modules and chapters whose paths hold one of them.
"""

import ast
import copy
import hashlib
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

ROOT = Path(__file__).parents[1]
PER_MODULE, PER_CHAPTER = 3, 3
TIMEOUT = 300

# Code that checks, explains or draws, and so computes no result.
SKIPPED_NODES = (ast.Raise, ast.Assert, ast.JoinedStr, ast.arguments, ast.Import)
SKIPPED_CALLS = ("require", "batches", "print", "np.testing")
SKIPPED_FUNCTIONS = ("__repr__", "_repr_", "plot", "_remarks", "_describe", "_rounded", "explain")
SKIPPED_MODULES = ("plot", "printing", "equation", "compiled", "progress", "names")
SKIPPED_MODULES += ("machine", "operations")  # LLVM's language, where no rule applies

PAIRS = {"prior": "posterior", "before": "after", "lower": "upper", "earlier": "later"}
PAIRS |= {second: first for first, second in PAIRS.items()}

# For each group of modules, the test files that must catch an error in it.
TESTS = {
    "calculus identities normal_form sampling": "identities equation",
    "codegen rules": "kernel",
    "adjoint chain": "adjoint network",
    "layers network network_fit training": "network",
    "curve curve_fitting fit least_squares losses tables triangular trust_region uncertainty": (
        "curve_fitting nist tables"
    ),
    "design families features regression": "features fitted_q fitted_value",
    "covariances logs model simulation stepping systems": "model stepping reading filters",
    "observability": "observability",
    "filters kalman recursion unscented": "filters kalman online estimate",
    "consistency estimate online": "estimate online",
    "noise": "noise",
    "edges": "edges",
    "moving_horizon window window_sliding window_solver": "window_solver moving_horizon",
    "experiments model_fit relaxation routes secants sensitivities": "model_fitting experiments",
    "lq riccati stationary": "lq darex",
    "grid interpolation policy problem": "grid policy problem",
    "local loop": "local loop",
    "corners newton shooting shot": "shooting",
    "backward fitted_q fitted_value learners minimum transitions": (
        "minimum fitted_lq fitted_value fitted_q transitions"
    ),
}


@dataclass(frozen=True)
class Mutant:
    path: Path
    cell: int | None
    line: int
    kind: str
    old: str
    new: str
    source: str

    def __str__(self):
        place = f"{self.path}:{'' if self.cell is None else f'cell {self.cell}:'}{self.line}"
        return f"{place} {self.kind}: {self.old} -> {self.new}"

    @property
    def lot(self):
        """A random rank that edits elsewhere in the file do not change."""
        return hashlib.sha256(f"{self.path.name} {self.old} {self.new}".encode()).digest()


def changes(node, names):
    """Each (kind, replacement) that the rules give for one node."""
    other = copy.deepcopy(node)
    if isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in (ast.Add, ast.Sub):
        other.op = ast.Sub() if isinstance(node.op, ast.Add) else ast.Add()
        yield "sign", other
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        if not isinstance(node.operand, ast.Constant):
            yield "sign", node.operand
    elif isinstance(node, ast.BinOp) and type(node.op) in (ast.Mult, ast.Div, ast.MatMult):
        # A tolerance or a step length that is twice as large is no error.
        if not re.search(r"[A-Z_]{4}|\d\.\d|\de-|\d\d", ast.unparse(node)):
            yield "factor", ast.BinOp(ast.Constant(2), ast.Mult(), node)
    elif isinstance(node, ast.Attribute) and node.attr == "T":
        yield "transpose", node.value
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        if PAIRS.get(node.id) in names:
            yield "prior for posterior", ast.Name(PAIRS[node.id])
    elif isinstance(node, ast.Subscript) and names:  # outside a function it is a type
        index = other.slice
        if isinstance(index, ast.Tuple) and [type(each) for each in index.elts] == [ast.Name] * 2:
            index.elts.reverse()
            yield "transpose", other
        elif isinstance(index, ast.BinOp) and ast.unparse(index.right) == "1":
            other.slice = index.left
            yield "index", other
        elif isinstance(index, ast.Name) and index.id == "k":
            other.slice = ast.BinOp(index, ast.Sub(), ast.Constant(1))
            yield "index", other


def sites(node, names=frozenset()):
    if isinstance(node, ast.FunctionDef):
        if node.name.startswith(SKIPPED_FUNCTIONS):
            return
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    if isinstance(node, SKIPPED_NODES):
        return
    if isinstance(node, ast.Call) and ast.unparse(node.func).startswith(SKIPPED_CALLS):
        return
    if isinstance(node, ast.keyword) and node.arg in ("wrong", "order"):
        return
    if isinstance(node, ast.expr | ast.AugAssign):
        yield from ((node, *change) for change in changes(node, names))
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from sites(child, names)


def mutants_of(path, source, cell=None):
    lines = source.encode().splitlines(keepends=True)
    for node, kind, replacement in sites(ast.parse(source)):
        old, new = ast.unparse(node), ast.unparse(replacement)
        head = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
        tail = b"".join(
            [lines[node.end_lineno - 1][node.end_col_offset :], *lines[node.end_lineno :]]
        )
        text = new if isinstance(node, ast.stmt) else f"({new})"
        if old != new:
            yield Mutant(
                path, cell, node.lineno, kind, old, new, head.decode() + text + tail.decode()
            )


def draw(mutants, count):
    """Kinds take turns, in an order and with mutants that are both decided by lot."""
    mutants.sort(key=lambda mutant: mutant.lot)
    kinds = {
        kind: [each for each in mutants if each.kind == kind] for kind in {m.kind for m in mutants}
    }
    turns = sorted(kinds.values(), key=lambda kind: kind[0].lot[::-1])
    return [each for turn in zip_longest(*turns) for each in turn if each][:count]


def chosen():
    for file in sorted((ROOT / "lecfa").rglob("*.py")):
        found = list(mutants_of(file.relative_to(ROOT), file.read_text(encoding="utf-8")))
        if len(found) >= 8 and not any(word in file.stem for word in SKIPPED_MODULES):
            yield from draw(found, PER_MODULE)
    for file in sorted((ROOT / "tests/book/baselines").glob("*.ipynb")):
        sources = ["".join(cell["source"]) for cell in json.loads(file.read_bytes())["cells"]]
        found = [
            mutant
            for cell, source in enumerate(sources)
            if "Equation(" in source or "check_identity(" in source
            for mutant in mutants_of(file.relative_to(ROOT), source, cell)
        ]
        yield from draw(found, PER_CHAPTER)


def tests_of(path):
    """The tests that must catch an error in a file, the likeliest first."""
    if path.suffix == ".ipynb":
        return [path]  # the test that the baseline is the chapter would catch anything
    (names,) = (tests.split() for modules, tests in TESTS.items() if path.stem in modules.split())
    names.sort(key=lambda name: name != path.stem)
    return [next(ROOT.glob(f"tests/*/test_{name}.py")).relative_to(ROOT) for name in names]


def failure_of(mutant, tree):
    """The first test that fails in a copy of the project with this error in it, or None."""
    file = tree / mutant.path
    text = mutant.source
    if mutant.cell is not None:
        notebook = json.loads(file.read_bytes())
        notebook["cells"][mutant.cell]["source"] = mutant.source
        text = json.dumps(notebook)
    file.write_text(text, encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "-xq", "--tb=no", *tests_of(mutant.path)]
    try:
        environment = os.environ | {"PYTHONPATH": str(tree)}
        run = subprocess.run(
            command, cwd=tree, env=environment, capture_output=True, timeout=TIMEOUT
        )
        failed = re.search(rb"^(?:FAILED|ERROR) (\S+)", run.stdout, re.M)
        return failed[1].decode() if failed else "a crash" if run.returncode else None
    except subprocess.TimeoutExpired:
        return "a time-out"
    finally:
        shutil.copy2(ROOT / mutant.path, file)


def main(names):
    mutants = [each for each in chosen() if not names or any(n in str(each) for n in names)]
    trees = queue.Queue()

    def trial(mutant):
        tree = trees.get()
        failure = failure_of(mutant, tree)
        trees.put(tree)
        print(f"{mutant}\n    {f'caught by {failure}' if failure else 'SURVIVED'}", flush=True)
        return bool(failure)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        for worker in range(os.cpu_count()):
            ignored = shutil.ignore_patterns(".*", "_build")
            trees.put(shutil.copytree(ROOT, Path(folder, str(worker)), ignore=ignored))
        print(f"{sum(pool.map(trial, mutants))} of {len(mutants)} caught")


if __name__ == "__main__":
    main(sys.argv[1:])
