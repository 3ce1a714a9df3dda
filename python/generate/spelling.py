"""Where Python's names differ from the headers', and what is not generated from them."""

# Headers that declare nothing for Python, or whose part the package writes itself.
SKIPPED_HEADERS = {
    "autograd/folder_update.h",
    "autograd/function.h",
    "autograd/interop.h",
    "autograd/number.h",
    "autograd/print.h",
    "nn/pooling_layers.h",
    "nn/sequential.h",
    "runtime/dims.h",
    "runtime/error.h",
    "runtime/scalar.h",
    "runtime/warnings.h",
    "sharding/from_mpi.h",
}

# Single declarations of that kind. Any other that cannot be bound fails the build.
SKIPPED = {
    *("Tensor", "Operand", "Padding", "DType", "Device", "MpiCommunicator", "Offload"),
    *("EnableGrad", "NoGrad", "DetectAnomaly", "PerRank", "Generator", "Visitor", "Cell"),
    *("Dropout", "Upsample", "Parameters::Parameters", "Ranks::Ranks"),
    *("visit", "begin", "end", "to_string", "operator<<", "operator="),
}

# Those whose ops are methods of a tensor too.
METHOD_HEADERS = {
    *("activation", "arithmetic", "border", "compare", "index", "join", "matmul", "rearrange"),
    *("reduce", "rounding", "softmax", "sort", "trigonometry", "vectors", "view"),
}

OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "truediv"}
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
METHODS = {"operator()": "__call__", "operator[]": "__getitem__"}
PROPERTIES = {"World": {"rank", "size", "device"}, "Ranks": {"rank", "size"}, "Model": {"config"}}

# Options are keywords, but for so many first ones, which are in PyTorch's order.
POSITIONAL = {
    "AdamOptions": 4,
    "AttentionOptions": 3,
    "BatchNormNdOptions": 4,
    "BatchNormOptions": 3,
    "Conv2dOptions": 6,
    "ConvOptions": 4,
    "ConvTranspose2dOptions": 6,
    "ConvTransposeOptions": 5,
    "CosineSimilarityOptions": 2,
    "CrossEntropyOptions": 1,
    "EluOptions": 1,
    "GradOptions": 3,
    "GridSampleOptions": 3,
    "GroupNormOptions": 2,
    "InterpolateOptions": 4,
    "LBFGSOptions": 7,
    "LayerNormOptions": 3,
    "LinearOptions": 1,
    "LionOptions": 3,
    "MultiheadAttentionOptions": 2,
    "NanToNumOptions": 3,
    "NdOptions": 3,
    "NllOptions": 1,
    "NormalizeOptions": 3,
    "Options": 3,
    "PoolOptions": 2,
    "RMSNormOptions": 2,
    "RMSpropOptions": 6,
    "RecurrentOptions": 5,
    "SGDOptions": 5,
    "UnfoldOptions": 3,
}

# PyTorch's names for parameters: of any op, and of single ones.
PARAMETERS = {
    **dict.fromkeys(["x", "a", "logits", "log_probabilities", "probabilities"], "input"),
    **{"b": "other", "labels": "target", "dims": "dim"},
}
PARAMETERS_OF = {
    "atan2": {"y": "input", "x": "other"},
    "embedding": {"index": "input"},
    "flatten": {"first": "start_dim", "last": "end_dim"},
    "flip": {"dims": "dims"},
    "lerp": {"start": "input"},
    "linear_cross_entropy": {"hidden": "input", "weight": "linear_weight"},
    "permute": {"order": "dims"},
    "pixel_shuffle": {"r": "upscale_factor"},
    "pixel_unshuffle": {"r": "downscale_factor"},
    "pow": {"y": "exponent"},
    "roll": {"dims": "dims"},
    "scatter": {"source": "src"},
    "scatter_add": {"source": "src"},
    "scatter_reduce": {"source": "src", "reduction": "reduce"},
    "take_along_dim": {"index": "indices"},
    "transpose": {"a": "dim0", "b": "dim1"},
}
FIELDS = {"u": "U", "s": "S", "vh": "Vh", "q": "Q", "r": "R"}

# Tensors that may be None, though they have no default.
OPTIONAL = {"running_mean", "running_var", "min"}

# An enumerator is its name in lower case, with underscores, or else one of these.
WORDS = {
    "Interpolation::Linear": ["linear", "bilinear", "trilinear"],
    "Interpolation::Cubic": ["cubic", "bicubic"],
    "MuonScale::MatchRmsAdamW": ["match_rms_adamw"],
    "Precision::BFloat16": ["bfloat16"],
    "ScatterReduction::Max": ["amax"],
    "ScatterReduction::Min": ["amin"],
}

# Methods whose folder may be a name on the hub.
FROM_HUB = {"from_pretrained", "load_adapter"}
