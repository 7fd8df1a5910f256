"""Classify op and layer types by their names, which differ between runtimes and model formats."""

import re
from collections.abc import Callable
from functools import lru_cache

from nputrace._model.hints import is_weighted_layer

#: Other names for the types of TFLite's and ONNX's layers.
_SYNONYMS = {
    "logistic": "sigmoid",
    "multiply": "mul",
    "subtract": "sub",
    "divide": "div",
    "maxpooling": "maxpool",
    "averagepooling": "averagepool",
    "avgpool": "averagepool",
    "staticreshape": "reshape",
    "constantpad": "pad",
    "concatenation": "concat",
}
#: Fused ops that a runtime may leave without a name, and a type of layer that each has just once.
_CORES = {
    "attention": ("softmax",),
    "layernorm": ("sqrt", "layernormalization"),
    "quickgelu": ("sigmoid",),
    "gelu": ("erf", "tanh", "gelu"),
}
_BITS_WITHOUT_A_NUMBER = {"float": 32, "half": 16, "double": 64, "bool": 8}


@lru_cache(maxsize=1024)
def plain(op_type: str) -> str:
    """Normalise a type's name: `MAX_POOL_2D` and `Max Pooling (NHWC, F32)` become `maxpool`."""
    letters = re.sub(r"\(.*|[^a-z0-9]", "", op_type.lower()).removesuffix("2d")
    return _SYNONYMS.get(letters, letters)


def _is_among(pattern: str) -> Callable[[str], bool]:
    return lru_cache(maxsize=1024)(lambda op_type: bool(re.fullmatch(pattern, plain(op_type))))


#: Whether a runtime can apply a layer to each result of an op as it writes the result.
is_pointwise = _is_among(
    r"add|sub|mul|div|pow|sqrt|erf|tanh|exp|neg|abs|min|max|clip|cast|softplus|mish|identity|dropout"
    r"|\w*elu\w*|(hard)?(sigmoid|swish)|batchnormalization|quantize(linear)?"
)
#: Whether a runtime can apply a layer to an op's input as it reads the input.
is_preparation = _is_among(
    r"reshape|transpose|flatten|(un)?squeeze|expanddims|pad(v2)?|dequantize(linear)?"
    r"|dynamicquantizelinear"
)
is_conversion = _is_among("cast")
is_dequantisation = _is_among("dequantize(linear)?")
#: Whether a layer reads only as much of its first input as it writes.
is_lookup = _is_among(r"gather\w*|embeddinglookup|(strided)?slice")


@lru_cache(maxsize=1024)
def multiplies(op_type: str) -> bool:
    """Whether an op's type is that of a convolution or a matrix product."""
    return is_weighted_layer(op_type) or is_weighted_layer(plain(op_type))


def cores_of(op_type: str) -> tuple[str, ...]:
    """Return the layer types by which a fused op can be recognised, such as softmax for attention.

    The fused op contains exactly one such layer.
    """
    return next((cores for part, cores in _CORES.items() if part in plain(op_type)), ())


def bits_of(data_type: str) -> int:
    """Return the bits of a type such as `INT8`, `bf16` or `FLOAT`, or 0 if they are unknown."""
    if number := re.search(r"\d{1,3}", data_type):
        return int(number[0])
    return _BITS_WITHOUT_A_NUMBER.get(data_type.lower(), 0)
