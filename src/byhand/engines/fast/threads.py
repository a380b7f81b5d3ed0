"""The instructions by which kernels in several threads work together. Numba has none for CPUs."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from byhand.engines.fast.jit import helper
from byhand.engines.fast.simd import instruction, prefetch_at

MOST_WORDS = 256

_WORD = ir.IntType(64)
_CALLER = ir.FunctionType(_WORD, [_WORD] * 4)  # (function, arguments, part, parts) -> failed


@instruction(types.int64)
def read_atomically(builder: Any, array: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(array.data, [index]), "acquire", 8)


@instruction(types.int64)
def add_atomically(builder: Any, array: Any, index: Any, amount: Any) -> Any:
    """Returns the value from before."""
    return builder.atomic_rmw("add", builder.gep(array.data, [index]), amount, "acq_rel")


@instruction(types.none)
def write_atomically(builder: Any, array: Any, index: Any, value: Any) -> None:
    """A thread that reads this value also sees all that was written before it."""
    builder.store_atomic(value, builder.gep(array.data, [index]), "release", 8)


@instruction(types.none)
def prefetch_address(builder: Any, address: Any) -> None:
    prefetch_at(builder, builder.inttoptr(address, cgutils.voidptr_t), keep=2)


@extending.intrinsic  # type: ignore[untyped-decorator]
def on_stack(typing_context: Any, arguments: Any) -> Any:
    """Put a tuple where other threads can read it, until the calling kernel returns.

    Gives two addresses for `call_part`: of code that unpacks such a tuple, and of this one.
    """

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = cgutils.alloca_once_value(builder, _borrowed(context, builder, arguments, *values))
        caller = _caller(context, builder.module, arguments, place.type, takes_parts=True)
        addresses = [builder.ptrtoint(x, _WORD) for x in (caller, place)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(arguments), write


@extending.intrinsic  # type: ignore[untyped-decorator]
def in_words(typing_context: Any, words: Any, arguments: Any) -> Any:
    """Put all the arguments of a kernel into an array of at least MOST_WORDS int64.

    Gives the address of code that unpacks them, for `call_part`, and the words that they take.
    """

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        packed = _borrowed(context, builder, arguments, values[1])
        size = -(-context.get_abi_sizeof(packed.type) // 8)
        assert size <= MOST_WORDS
        start = context.make_array(words)(context, builder, values[0]).data
        builder.store(packed, place := builder.bitcast(start, packed.type.as_pointer()))
        caller = _caller(context, builder.module, arguments, place.type, takes_parts=False)
        results = [builder.ptrtoint(caller, _WORD), _WORD(size)]
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(types.int64, 2)(words, arguments), write


@extending.intrinsic  # type: ignore[untyped-decorator]
def borrowed(typing_context: Any, arrays: Any) -> Any:
    """A kernel's own arguments, such that a view of one costs no atomic count of references."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _borrowed(context, builder, arrays, *values)

    return arrays(arrays), write


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """With arrays whose references are not counted. Counting would make the threads queue."""
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *x) for x in items])
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    return value


def _caller(context: Any, module: Any, arguments: Any, place_type: Any, takes_parts: bool) -> Any:
    caller = ir.Function(module, _CALLER, module.get_unique_name("call_part"))
    caller.linkage = "internal"
    builder = ir.IRBuilder(caller.append_basic_block())
    function, place, *part_of_parts = caller.args
    part_of_parts = part_of_parts if takes_parts else []
    kinds = (*arguments, *(types.int64 for _ in part_of_parts))
    items = cgutils.unpack_tuple(builder, builder.load(builder.inttoptr(place, place_type)))
    convention = context.call_conv
    callee = builder.inttoptr(
        function, convention.get_function_type(types.none, kinds).as_pointer()
    )
    status, _ = convention.call_function(builder, callee, types.none, kinds, items + part_of_parts)
    builder.ret(builder.zext(status.is_error, _WORD))
    return caller


@instruction(types.int64)
def call_part(builder: Any, caller: Any, *arguments: Any) -> Any:
    """call_part(caller, function, place, part, parts) is 1 if the function raised, and else 0."""
    return builder.call(builder.inttoptr(caller, _CALLER.as_pointer()), arguments)


@helper
def call_by_address(address: int, arguments: tuple[Any, ...]) -> None:
    """Call a kernel whose last two arguments are ints. A call by name would compile it again."""
    caller, place = on_stack(arguments[:-2])
    call_part(caller, address, place, arguments[-2], arguments[-1])
