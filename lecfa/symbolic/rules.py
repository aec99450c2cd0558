"""What the code generator knows about each SymPy function: its code and its partial derivatives."""

import functools

import sympy as sp
from sympy.codegen import cfunctions

_IN_C = "exp log sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc floor"

# The operation in C's library, or in the module operations, for each function.
OPERATIONS = {getattr(sp, name): name for name in _IN_C.split()} | {
    sp.gamma: "tgamma",
    sp.loggamma: "lgamma",
    cfunctions.expm1: "expm1",
    cfunctions.log1p: "log1p",
    sp.Abs: "fabs",
    sp.sign: "sign",
    sp.ceiling: "ceil",
    sp.Mod: "mod",
    sp.Heaviside: "step",
    sp.ITE: "select",
    sp.Eq: "oeq",
    sp.Ne: "une",
    sp.Lt: "olt",
    sp.Le: "ole",
    sp.Gt: "ogt",
    sp.Ge: "oge",
}

# Functions of any number of arguments, taken two at a time.
FOLDS = {sp.Add: "fadd", sp.Max: "maximum", sp.Min: "minimum"}
FOLDS |= {sp.And: "fmul", sp.Or: "maximum", sp.Xor: "une"}

# Whatever changes by a step at some value of its arguments.
JUMPS = sp.sign, sp.Heaviside, sp.floor, sp.ceiling, sp.frac, sp.Mod, sp.Rel

# Functions that others express. All variables are real.
_EQUIVALENTS = {
    sp.re: lambda z: z,
    sp.conjugate: lambda z: z,
    sp.im: lambda z: sp.S.Zero,
    sp.DiracDelta: lambda *z: sp.S.Zero,
    sp.sec: lambda z: 1 / sp.cos(z),
    sp.csc: lambda z: 1 / sp.sin(z),
    sp.cot: lambda z: sp.cos(z) / sp.sin(z),
    sp.sech: lambda z: 1 / sp.cosh(z),
    sp.csch: lambda z: 1 / sp.sinh(z),
    sp.coth: lambda z: 1 / sp.tanh(z),
    sp.acot: lambda z: sp.atan(1 / z),
    sp.frac: lambda z: z - sp.floor(z),
    sp.factorial: lambda z: sp.gamma(z + 1),
    # Near zero the slope of the quotient cancels to nothing, and that of its series does not.
    sp.sinc: lambda z: sp.Piecewise(
        (1 - z**2 / 6 + z**4 / 120 - z**6 / 5040, z**2 < 1e-3), (sp.sin(z) / z, True)
    ),
}


def equivalent(node: sp.Basic) -> sp.Basic:
    """The form in which a node is computed: in known functions, and safe from overflow."""
    if node.func in _EQUIVALENTS:
        return _EQUIVALENTS[node.func](*node.args)
    if node.func is sp.log and (z := _exponent_beside_one(node.args[0])) is not None:
        tail = cfunctions.log1p
        return sp.Piecewise((z + tail(sp.exp(-z)), z > 0), (tail(sp.exp(z)), True))
    if node.is_Mul:
        for factor in node.args:
            base, power = factor.as_base_exp()
            z = _exponent_beside_one(base)
            if z is not None and power.is_negative and sp.exp(z) in node.args:
                rest = [other for other in node.args if other not in (factor, sp.exp(z))]
                return sp.Mul(*rest, base ** (power + 1), 1 / (1 + sp.exp(-z)))
    return node


def _exponent_beside_one(node: sp.Expr) -> sp.Expr | None:
    """The z of 1 + exp(z), the sum in a logistic function or a softplus."""
    if node.is_Add and len(node.args) == 2:
        one, other = node.args
        if one.is_Number and float(one) == 1 and other.func is sp.exp:
            return other.args[0]
    return None


def partial_factors(node: sp.Expr, index: int) -> list[sp.Expr]:
    """The derivative of a node by one of its arguments, as factors to apply in turn."""
    if node.is_Add:
        return []
    if node.is_Mul:
        return [sp.Mul(*node.args[:index], *node.args[index + 1 :], evaluate=False)]
    if node.is_Pow:
        base, power = node.args
        if index == 1:
            return [sp.log(base, evaluate=False), node]
        if power.is_negative:  # in two stages, since base**(power - 1) may underflow
            return [sp.Pow(base, -1, evaluate=False), node, power]
        return [sp.Pow(base, power - 1, evaluate=False), power]
    if node.func in (sp.sign, sp.Heaviside, sp.floor, sp.ceiling):
        return [sp.S.Zero]
    if node.func is sp.Mod:
        return [-sp.floor(node.args[0] / node.args[1])] if index else []
    if node.func is sp.exp:
        return [node]
    slots, partial = _generic_partial(node.func, len(node.args), index)
    return [partial.xreplace(dict(zip(slots, node.args, strict=True)))]


@functools.cache
def _generic_partial(function: type, arity: int, index: int) -> tuple[list[sp.Dummy], sp.Expr]:
    slots = [sp.Dummy(real=True) for _ in range(arity)]
    return slots, function(*slots).fdiff(index + 1)
