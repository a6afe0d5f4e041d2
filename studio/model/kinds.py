"""What op kinds mean. Kinds are ONNX's names, Glow's where ONNX has none, and the four collectives."""


def _kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


COLLECTIVES = _kinds("AllReduce AllGather ReduceScatter AllToAll")
POINT_TO_POINT = _kinds("Send Recv")
OTHER_COLLECTIVE = "Collective"
COMMUNICATION = COLLECTIVES | POINT_TO_POINT | {OTHER_COLLECTIVE}

KERNEL, MEMCPY, MEMSET, HOST, DELAY, ARRIVAL = "Kernel", "Memcpy", "Memset", "Host", "Delay", "Arrival"
"""What traces hold besides communication."""

VIEWS = _kinds("Reshape Flatten Squeeze Unsqueeze Identity Shape Size Constant")
"""These move no data, so the roofline gives them no time."""

SPARSE_LENGTHS = _kinds(
    """SparseLengthsSum SparseLengthsWeightedSum RowwiseQuantizedSparseLengthsWeightedSum
    FusedRowwiseQuantizedSparseLengthsSum FusedRowwiseQuantizedSparseLengthsWeightedSum EmbeddingBag"""
)
GATHERS = _kinds("Gather GatherElements GatherND GatherBlockQuantized")
LOOKUPS = SPARSE_LENGTHS | GATHERS
"""These read only some rows of their first input."""

MATRIX_PRODUCTS = _kinds(
    """MatMul Gemm MatMulInteger QLinearMatMul Einsum FullyConnected BatchMatMul FusedMatMul FusedGemm QGemm
    MatMulNBits MatMulBnb4 MatMulIntegerToFloat DynamicQuantizeMatMul"""
)
CONVOLUTIONS = _kinds("Conv ConvInteger QLinearConv ConvTranspose FusedConv DeformConv")
ATTENTIONS = _kinds("Attention MultiHeadAttention GroupQueryAttention QAttention")
RECURRENCES = _kinds("LSTM GRU RNN")
MATMUL_KINDS = MATRIX_PRODUCTS | CONVOLUTIONS | ATTENTIONS | RECURRENCES
"""Their FLOPs make up the report's `matmul_flops`."""

REDUCTIONS = _kinds(
    """ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    ReduceSumSquare ArgMax ArgMin GlobalAveragePool GlobalMaxPool GlobalLpPool"""
)
POOLS = _kinds("MaxPool AveragePool LpPool")
SOFTMAXES = _kinds("Softmax LogSoftmax Hardmax")
NORMALISATIONS = _kinds(
    """LayerNormalization RMSNormalization BatchNormalization InstanceNormalization GroupNormalization LRN
    LpNormalization MeanVarianceNormalization SimplifiedLayerNormalization SkipLayerNormalization
    SkipSimplifiedLayerNormalization"""
)
ELEMENTWISE = _kinds(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike
    Ceil Celu Clip Cos Cosh DequantizeLinear Div Dropout Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual
    HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu
    QuantizeLinear Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan
    Tanh ThresholdedRelu Where Xor BiasGelu FastGelu QuickGelu"""
)
COPIES = _kinds(
    """Transpose Concat Split Slice Pad Expand Tile DepthToSpace SpaceToDepth ConstantOfShape Range OneHot Splat
    ScatterND ScatterElements Trilu ConcatFromSequence SplitToSequence SequenceAt SequenceConstruct SequenceEmpty
    SequenceInsert SequenceErase SequenceLength"""
)
"""These move data and compute nothing."""

RANDOM = _kinds("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial Dropout")
"""These may give another result on every run."""

KNOWN = COMMUNICATION.union(
    VIEWS, LOOKUPS, MATMUL_KINDS, REDUCTIONS, POOLS, SOFTMAXES, NORMALISATIONS, ELEMENTWISE, COPIES, RANDOM
)
"""A graph may have any others too."""
