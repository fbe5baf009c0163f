"""A numba type for a SIMD vector of 16 float32 lanes, with +, - and * between vectors and with scalars.

The rows of a subset are too short for LLVM to vectorise reliably. LLVM maps this type to the vector registers
that the processor has.
"""

# mypy: allow-untyped-calls
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 16
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_LLVM_INDEX = ir.IntType(32)
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic
_FASTMATH_FLAGS = ("contract", "nsz")


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_VECTOR_TYPE = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Any) -> None:
        super().__init__(manager, value_type, _LLVM_VECTOR)


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    """Return `value` as an LLVM vector, repeating a scalar in every lane."""
    if value_type == _VECTOR_TYPE:
        return value
    return _repeat_scalar(builder, context.cast(builder, value, value_type, types.float32))


def _repeat_scalar(builder: Any, scalar: Any) -> Any:
    """Return an LLVM vector with the LLVM value `scalar` in every lane."""
    first = builder.insert_element(ir.VectorType(scalar.type, LANE_COUNT)(None), scalar, _LLVM_INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_LLVM_INDEX, LANE_COUNT)(None))


def _register_operator(operation: Any, instruction: str) -> None:
    """Implement the Python operator `operation` for vectors with the LLVM `instruction`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [_broadcast(context, builder, *pair) for pair in zip(values, signature.args, strict=True)]
        return getattr(builder, instruction)(*operands, flags=_FASTMATH_FLAGS)

    type_callable(operation)(lambda _: lambda a, b: _VECTOR_TYPE if _VECTOR_TYPE in (a, b) else None)
    for pair in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(operation, *pair)(generate_code)


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, value_type: Any) -> Any:
    """Return a pointer to a value of `value_type` at the flat `index` of `array`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), value_type.as_pointer())


def _is_contiguous_float32(array_type: Any) -> bool:
    return bool(array_type.dtype == types.float32 and array_type.layout == "C")


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Return the `lanes` of the concatenation of the LLVM vectors `first` and `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(_LLVM_INDEX, len(lanes))(lanes))


def _concatenate(builder: Any, vectors: list[Any]) -> Any:
    """Return the concatenation of LLVM `vectors`, whose count is a power of 2."""
    if len(vectors) == 1:
        return vectors[0]
    middle = len(vectors) // 2
    first, second = _concatenate(builder, vectors[:middle]), _concatenate(builder, vectors[middle:])
    return _shuffle(builder, first, second, list(range(2 * first.type.count)))


def _transpose_groups(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose the 4 x 4 matrix that each group of 4 lanes forms in the 4 LLVM vectors `rows`."""
    groups = range(0, LANE_COUNT, 4)
    # Interleaving rows 0 with 2 and 1 with 3 twice is a transposition.
    for _ in range(2):
        rows = [
            _shuffle(
                builder,
                rows[first],
                rows[first + 2],
                [group + lane + side for group in groups for lane in half for side in (0, LANE_COUNT)],
            )
            for first in (0, 1)
            for half in ((0, 1), (2, 3))
        ]
    return rows


@_intrinsic
def load_vector(_: Any, array: Any, start: Any) -> Any:
    """Return `array.flat[start : start + LANE_COUNT]` of a float32 array. Bounds are not checked."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _get_pointer(context, builder, array, values[0], values[1], _LLVM_VECTOR)
        return builder.load(pointer, align=4, typ=_LLVM_VECTOR)

    return (_VECTOR_TYPE(array, types.intp), generate_code) if _is_contiguous_float32(array) else None


@_intrinsic
def store_vector(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Assign `vector` to `array.flat[start : start + LANE_COUNT]`. Bounds are not checked."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _get_pointer(context, builder, array, values[0], values[1], _LLVM_VECTOR), 4)
        return context.get_dummy_value()

    signature = types.none(array, types.intp, _VECTOR_TYPE)
    return (signature, generate_code) if _is_contiguous_float32(array) else None


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Request `array.flat[index]` from memory without waiting for it. Any `index` is safe."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _get_pointer(context, builder, array, values[0], values[1], ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _LLVM_INDEX, _LLVM_INDEX, _LLVM_INDEX])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The constants select a read, into the level 2 cache, of data.
        builder.call(function, [pointer, _LLVM_INDEX(0), _LLVM_INDEX(2), _LLVM_INDEX(1)])
        return context.get_dummy_value()

    return types.none(array, types.intp), generate_code


@_intrinsic
def gather_four_columns(_: Any, image: Any, start: Any, rows: Any, columns: Any) -> Any:
    """Return four vectors: the pixel at each lane's position in the 2-D `image`, and the next three in x.

    `rows` and `columns` are whole numbers, relative to the flat index `start`. Bounds are not checked.
    """
    run_type, indices_type = ir.VectorType(ir.FloatType(), 4), ir.VectorType(_LLVM_INDEX, LANE_COUNT)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stride = builder.extract_value(context.make_array(image)(context, builder, values[0]).shape, 1)
        row_indices, column_indices = (builder.fptosi(vector, indices_type) for vector in values[2:])
        strides = _repeat_scalar(builder, builder.trunc(stride, _LLVM_INDEX))
        offsets = builder.add(builder.mul(row_indices, strides), column_indices)
        # One load per lane and a transposition are faster than four gather instructions.
        runs = []
        for lane in range(LANE_COUNT):
            offset = builder.sext(builder.extract_element(offsets, _LLVM_INDEX(lane)), values[1].type)
            pointer = _get_pointer(
                context, builder, image, values[0], builder.add(values[1], offset), run_type
            )
            runs.append(builder.load(pointer, align=4, typ=run_type))
        # Vector k holds the runs of the lanes k, k + 4, ..., so each group of 4 lanes is a 4 x 4 matrix.
        vectors = _transpose_groups(builder, [_concatenate(builder, runs[first::4]) for first in range(4)])
        return context.make_tuple(builder, signature.return_type, vectors)

    signature = types.UniTuple(_VECTOR_TYPE, 4)(image, types.intp, _VECTOR_TYPE, _VECTOR_TYPE)
    return (signature, generate_code) if _is_contiguous_float32(image) else None


@_intrinsic
def make_lane_indices(_: Any) -> Any:
    """Return the vector (0, 1, ..., `LANE_COUNT` - 1)."""
    return _VECTOR_TYPE(), lambda *_: _LLVM_VECTOR([float(lane) for lane in range(LANE_COUNT)])


@_intrinsic
def make_vector(_: Any, number: Any) -> Any:
    """Return a vector with `number` in every lane."""
    return _VECTOR_TYPE(number), lambda context, builder, _, values: _broadcast(
        context, builder, values[0], number
    )


@_intrinsic
def round_down(_: Any, vector: Any) -> Any:
    """Return the floor of each lane."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR])
        floor = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.floor.v{LANE_COUNT}f32")
        return builder.call(floor, values)

    return _VECTOR_TYPE(_VECTOR_TYPE), generate_code


@_intrinsic
def clip_negative(_: Any, vector: Any) -> Any:
    """Return max(vector, 0) in each lane."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            builder.fcmp_ordered(">", values[0], _LLVM_VECTOR(None)), values[0], _LLVM_VECTOR(None)
        )

    return _VECTOR_TYPE(_VECTOR_TYPE), generate_code


@_intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes as a float64."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _LLVM_VECTOR])
        reduce = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.vector.reduce.fadd.v{LANE_COUNT}f32"
        )
        result = builder.call(reduce, [ir.FloatType()(0), values[0]], fastmath=("reassoc", "nsz"))
        return builder.fpext(result, ir.DoubleType())

    return types.float64(_VECTOR_TYPE), generate_code
