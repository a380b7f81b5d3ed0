"""A vector of float32 for kernels: `LANES` numbers that one instruction works on together.

Numba vectorises long, simple loops by itself. This type is for what it leaves slow: short rows,
and matrix tiles that must stay in registers. LLVM maps it onto any processor's instructions.
Vectors take + − × ÷ with each other and with numbers.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils

Vector: TypeAlias = Any

FEATURES = config.CPU_FEATURES
if FEATURES is None:
    FEATURES = binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in FEATURES else 8

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
FLOATS, INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
_HALVES = ir.VectorType(ir.IntType(16), LANES)
_ELEMENTS = {FLOATS: (f"v{LANES}f32", 4), _HALVES: (f"v{LANES}i16", 2)}  # LLVM's name; bytes
_FLAGS = ("contract", "nsz")

_vector = type("VectorType", (types.Type,), {"__reduce__": lambda _: "_vector"})("vector")
extending.register_model(type(_vector))(
    lambda manager, kind: extending.models.PrimitiveModel(manager, kind, FLOATS)
)


def instruction(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function that writes LLVM code callable from kernels.

    It gets a builder and its arguments: arrays as Numba's structures, floats as float32 and
    other numbers as int64. A result of None means the type of the first argument.
    """

    def wrap(write: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = []
            packed = cgutils.unpack_tuple(builder, arguments[0])
            for value, kind in zip(packed, signature.args[0], strict=True):
                if isinstance(kind, types.Array):
                    value = context.make_array(kind)(context, builder, value)
                elif kind != _vector:
                    wanted = types.float32 if isinstance(kind, types.Float) else types.int64
                    value = context.cast(builder, value, kind, wanted)
                values.append(value)
            return write(builder, *values) or context.get_dummy_value()

        def typed(typing_context: Any, *arguments: Any) -> Any:
            returned = result or (_vector if arguments[0] == _vector else types.float32)
            return returned(types.StarArgTuple.from_types(arguments)), generate

        typed.__name__ = write.__name__
        function: Callable[..., Any] = extending.intrinsic(typed)
        return function

    return wrap


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments, **flags)


def broadcast(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, _INT(0)), empty, INTS(None))


def _floats(builder: Any, value: Any) -> Any:
    whole = isinstance(value.type, ir.IntType)
    return broadcast(builder, builder.sitofp(value, _FLOAT) if whole else value)


def plus(builder: Any, index: Any, offset: int) -> Any:
    return builder.add(index, index.type(offset))


def rows_from(builder: Any, first: Any, count: int, stop: Any) -> list[Any]:
    """So many row numbers. The one before `stop` stands in for any that would come after it."""
    last = plus(builder, stop, -1)
    rows = (plus(builder, first, n) for n in range(count))
    return [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]


def size_of(builder: Any, array: Any, axis: int) -> Any:
    return cgutils.unpack_tuple(builder, array.shape)[axis]


def address_of(builder: Any, array: Any, *index: Any) -> Any:
    """A pointer to the vector at array[index]. Any word of 32 bits is taken for a float32."""
    offset = index[-1]
    if len(index) == 2:
        offset = builder.add(builder.mul(index[0], size_of(builder, array, 1)), offset)
    kind = _HALVES if array.data.type.pointee == _HALVES.element else FLOATS
    return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = INTS(list(range(LANES)))
    return builder.icmp_signed("<", lanes, broadcast(builder, builder.trunc(count, _INT)))


def _widened(builder: Any, stored: Any) -> Vector:
    """bfloat16 is the upper half of a float32."""
    if stored.type == FLOATS:
        return stored
    return builder.bitcast(builder.shl(builder.zext(stored, INTS), INTS(16)), FLOATS)


def _rounded_bits(builder: Any, vector: Any) -> Any:
    """The upper half of each lane is then the nearest bfloat16."""
    return builder.add(builder.bitcast(vector, INTS), INTS(0x8000))


def _narrowed(builder: Any, vector: Any, kind: Any) -> Any:
    if kind == FLOATS:
        return vector
    return builder.trunc(builder.lshr(_rounded_bits(builder, vector), INTS(16)), _HALVES)


def load_all(builder: Any, array: Any, indices: Sequence[Sequence[Any]]) -> list[Vector]:
    """`load` at each index. They are in one column, so one test finds the end of all the rows."""
    pointers = [address_of(builder, array, *index) for index in indices]
    kind, left = pointers[0].type.pointee, builder.sub(size_of(builder, array, -1), indices[0][-1])
    (name, size), results = _ELEMENTS[kind], [cgutils.alloca_once(builder, kind) for _ in pointers]
    with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), True) as (whole, part):
        with whole:
            for pointer, result in zip(pointers, results, strict=True):
                builder.store(builder.load(pointer, align=size), result)
        with part:
            settings = _INT(size), _first_lanes(builder, left), kind(None)
            for pointer, result in zip(pointers, results, strict=True):
                loaded = call_llvm(builder, f"masked.load.{name}.p0", kind, pointer, *settings)
                builder.store(loaded, result)
    return [_widened(builder, builder.load(result)) for result in results]


def store_all(builder: Any, vectors: Any, array: Any, indices: Sequence[Sequence[Any]]) -> None:
    """`store` each vector at its index. They are in one column."""
    pointers = [address_of(builder, array, *index) for index in indices]
    kind, left = pointers[0].type.pointee, builder.sub(size_of(builder, array, -1), indices[0][-1])
    (name, size), values = _ELEMENTS[kind], [_narrowed(builder, x, kind) for x in vectors]
    with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES)), True) as (whole, part):
        with whole:
            for value, pointer in zip(values, pointers, strict=True):
                builder.store(value, pointer, align=size)
        with part:
            settings = _INT(size), _first_lanes(builder, left)
            for place in zip(values, pointers, strict=True):
                call_llvm(builder, f"masked.store.{name}.p0", ir.VoidType(), *place, *settings)


@instruction(_vector)
def load(builder: Any, array: Any, *index: Any) -> Vector:
    """load(array, row, column): the numbers from there on, with zeros past the end of the row.

    An array of uint16 holds bfloat16, which `load` widens and `store` rounds.
    """
    return load_all(builder, array, [index])[0]


def prefetch_at(builder: Any, pointer: Any, keep: int = 3) -> None:
    """Ask the memory for a cache line. `keep` is 3 for the L1 cache, 2 for L2, 0 for one use."""
    pointer = builder.bitcast(pointer, cgutils.voidptr_t)
    call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, *map(_INT, (0, keep, 1)))


@instruction(types.none)
def prefetch(builder: Any, array: Any, *index: Any) -> None:
    """Ask for what will be needed later. The index may be past the end."""
    prefetch_at(builder, address_of(builder, array, *index), keep=2)


@instruction(_vector)
def stream(builder: Any, array: Any, *index: Any) -> Vector:
    """`load`, and ask the memory for what comes two kilobytes later."""
    here = builder.bitcast(address_of(builder, array, *index), cgutils.voidptr_t)
    prefetch_at(builder, builder.gep(here, [_INT(2048)]))
    return load_all(builder, array, [index])[0]


@instruction(types.none)
def store(builder: Any, value: Any, array: Any, *index: Any) -> None:
    """store(vector, array, row, column): write the lanes that fit in the row."""
    store_all(builder, [value], array, [index])


@instruction(types.none)
def transpose_square(
    builder: Any, output: Any, to_row: Any, to_column: Any, x: Any, row: Any, column: Any
) -> None:
    """Transpose a LANES × LANES square of x into the output, which must hold all of it.

    Past x's last column it has zeros, and past the last row it repeats that row.
    """
    rows, half = rows_from(builder, row, LANES, size_of(builder, x, 0)), LANES // 2
    vectors = load_all(builder, x, [(r, column) for r in rows])
    shuffles = [INTS([first + n // 2 + n % 2 * LANES for n in range(LANES)]) for first in (0, half)]
    for _ in range(half.bit_length()):  # log₂ LANES perfect shuffles are a transpose
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [builder.shuffle_vector(*pair, order) for pair in pairs for order in shuffles]
    for n, vector in enumerate(vectors):
        place = address_of(builder, output, plus(builder, to_row, n), to_column)
        builder.store(vector, place, align=4)


@instruction(_vector)
def spread(builder: Any, value: Any) -> Vector:
    """The same number in every lane."""
    return _floats(builder, value)


@instruction(_vector)
def choose(builder: Any, count: Any, first: Any, rest: Any) -> Vector:
    """The first `count` lanes from one vector or number, and the rest from another."""
    lanes = _first_lanes(builder, count)
    return builder.select(lanes, _floats(builder, first), _floats(builder, rest))


@instruction(_vector)
def within(builder: Any, x: Any, first: Any, stop: Any, inside: Any, outside: Any) -> Vector:
    """In each lane: inside if first ≤ x < stop, else outside."""
    x = _floats(builder, x)
    lanes = builder.and_(builder.fcmp_ordered("<=", first, x), builder.fcmp_ordered("<", x, stop))
    return builder.select(lanes, inside, _floats(builder, outside))


@instruction(_vector)
def maximum(builder: Any, left: Any, right: Any) -> Vector:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@instruction(_vector)
def pair_up(builder: Any, first: Any, second: Any) -> Vector:
    """Round two vectors to bfloat16, and put a pair in each lane."""
    low, high = _rounded_bits(builder, first), _rounded_bits(builder, second)
    both = builder.or_(builder.lshr(low, INTS(16)), builder.and_(high, INTS(-0x10000)))
    return builder.bitcast(both, FLOATS)


@instruction(types.float32)
def sum_of(builder: Any, vector: Any) -> Any:
    name = f"vector.reduce.fadd.v{LANES}f32"
    return call_llvm(builder, name, _FLOAT, _FLOAT(-0.0), vector, fastmath=("reassoc",))


@instruction(types.float32)
def largest_of(builder: Any, vector: Any) -> Any:
    return call_llvm(builder, f"vector.reduce.fmax.v{LANES}f32", _FLOAT, vector, fastmath=("nnan",))


@instruction(_vector)
def sqrt(builder: Any, vector: Any) -> Vector:
    return call_llvm(builder, f"sqrt.v{LANES}f32", FLOATS, vector)


@instruction(None)
def exp(builder: Any, x: Any) -> Any:
    """eˣ for a vector or a number, to float32's precision, in instructions that vectorise.

    eˣ = 2ⁿ · eʳ, with n whole and |r| ≤ ½ ln 2. A short Taylor series gives eʳ, and n goes straight
    into the exponent's bits. Below e⁻⁶⁰ the result is 0, which avoids slow denormal numbers.
    """
    number, whole = x.type, INTS if x.type == FLOATS else _INT

    def times_plus(left: Any, right: Any, addend: Any) -> Any:
        return builder.fadd(builder.fmul(left, right, flags=_FLAGS), addend, flags=_FLAGS)

    x = builder.select(builder.fcmp_ordered(">", x, number(88.0)), number(88.0), x)
    rounder = number(1.5 * 2**23 + 127)  # adding it leaves n + 127 in the lowest bits
    shifted = times_plus(x, number(1 / math.log(2)), rounder)
    n = builder.fsub(shifted, rounder, flags=_FLAGS)  # flags that forbid cancelling the rounder
    remainder = times_plus(n, number(-math.log(2)), x)
    series = number(1 / math.factorial(6))
    for power in range(5, -1, -1):
        series = times_plus(series, remainder, number(1 / math.factorial(power)))
    two_to_n = builder.bitcast(builder.shl(builder.bitcast(shifted, whole), whole(23)), number)
    tiny = builder.fcmp_ordered("<", x, number(-60.0))
    return builder.select(tiny, number(0.0), builder.fmul(series, two_to_n))


def _define(symbols: tuple[Any, ...], name: str) -> None:
    @instruction(_vector)
    def apply(builder: Any, left: Any, right: Any) -> Vector:
        operands = _floats(builder, left), _floats(builder, right)
        return getattr(builder, name)(*operands, flags=_FLAGS)

    def choose_implementation(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if _vector in (left, right) else None

    for symbol in symbols:
        extending.overload(symbol, strict=False)(choose_implementation)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")
