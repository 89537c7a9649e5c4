#ifndef VLM_OPS_TD
#define VLM_OPS_TD

include "dialects/vlm_base.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Vlm_Op<string mnemonic, list<Trait> traits = []> : Op<VlmDialect, mnemonic, !listconcat(traits, [Pure])> {
  defvar signature = "attr-dict `:` functional-type(operands, results)";
  string typed = signature;
  let assemblyFormat = "operands " # signature;
  let hasVerifier = 1;
}

def Vlm_WeightOp : Vlm_Op<"weight"> {
  let summary = "A tensor of the checkpoint, by name";
  let description = [{
    The values stay in the checkpoint until the plan is written.

    - C1: the shape is static, of rank 1 or 2.

    ```mlir
    %w = vlm.weight "lm_head.weight" : tensor<512x64xbf16>
    ```
  }];
  let arguments = (ins StrAttr:$key);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$key attr-dict `:` type($result)";
}

def Vlm_ConstantOp : Vlm_Op<"constant", [AllTypesMatch<["value", "result"]>]> {
  let summary = "A small f32 or i32 vector, written out";
  let description = [{
    ```mlir
    %half = vlm.constant dense<0.5> : tensor<64xf32>
    ```
  }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs 1DTensorOf<[F32, I32]>:$result);
  let assemblyFormat = "attr-dict $value";
  let hasVerifier = 0;
}

def Vlm_ConcatOp : Vlm_Op<"concat"> {
  let summary = "The rows of constant matrices, one after another";
  let description = [{
    Where each part is a stack of `stacked` matrices, the result is the stack of their concatenations.

    - C1: there is at least one part, and every part is constant.
    - C2: the parts and the result agree in columns and element type, and the rows add up.
    - C3: `stacked` divides the rows of each part.

    ```mlir
    %w = vlm.concat %gate, %up : (tensor<8x64xf16>, tensor<8x64xf16>) -> tensor<16x64xf16>
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$parts,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$stacked);
  let results = (outs AnyRankedTensor:$result);
}

def Vlm_PadOp : Vlm_Op<"pad", [AllElementTypesMatch<["input", "result"]>]> {
  let summary = "A constant, with zeros after its last row and column";
  let description = [{
    - C1: `input` is constant, and the result has its rank and is no smaller on any axis.

    ```mlir
    %wide = vlm.pad %w : (tensor<16x60xf16>) -> tensor<16x64xf16>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs AnyRankedTensor:$result);
}

def Vlm_DequantizeOp : Vlm_Op<"dequantize"> {
  let summary = "Group-wise affine weights";
  let description = [{
    `result[n, k] = (values[n, k] - zeros[n, g]) * scales[n, g]` with `g = k / group_size`. The last group may be short.
    A kernel may round the product to the type of the activations that it multiplies.

    - C1: the operands are constant.
    - C2: `scales` and `zeros` are `[N, ceil(K / group_size)]`. Integers have `zeros` of their own type, and FP8 has none.
    - C3: the result has the shape of `values`.

    ```mlir
    %w = vlm.dequantize %q, %s, %z {group_size = 32}
        : (tensor<16x64xui4>, tensor<16x2xf16>, tensor<16x2xui4>) -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins 2DTensorOf<[UI<4>, UI8, F8E4M3FN]>:$values, Vlm_FloatMatrix:$scales,
                       Optional<Vlm_Integers>:$zeros, ConfinedAttr<I64Attr, [IntPositive]>:$group_size);
  let results = (outs Vlm_F32Matrix:$result);
}

def Vlm_QuantizeOp : Vlm_Op<"quantize"> {
  let summary = "Divides by scales that the checkpoint fixes, and rounds to FP8";
  let description = [{
    Each row is cut into `size(scales)` equal runs, and a run is divided by its scale. With `experts`, all of row `r` is
    divided by `scales[experts[r]]` instead. Values round to nearest even, and stop at 448. Whatever reads the result
    takes it as it is, so the scales come back in through a matmul's weights, or around an attention.

    - C1: `scales` is a constant. Without `experts`, its size divides the columns.
    - C2: the shape stays the same.

    ```mlir
    %q = vlm.quantize %x, %scale : (tensor<?x64xf32>, tensor<1xf32>) -> tensor<?x64xf8E4M3FN>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$input, 1DTensorOf<[F32]>:$scales, Optional<Vlm_Indices>:$experts);
  let results = (outs Vlm_Fp8Matrix:$result);
}

def Vlm_RoundToFp8Op : Vlm_Op<"round_to_fp8"> {
  let summary = "Rounds a matmul's input to FP8, with scales that follow its values";
  let description = [{
    Each run `x` of `group_size` columns becomes `s * fp8(x / s)` with `s = max(1e-30, max |x|) / 448`. The last run may
    be short. Only a matmul of FP8 weights can read the result, which a kernel holds as FP8 values and their scales.

    - C1: the shape stays the same.

    ```mlir
    %y = vlm.round_to_fp8 %x {group_size = 128} : (tensor<?x256xbf16>) -> tensor<?x256xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$input, ConfinedAttr<I64Attr, [IntPositive]>:$group_size);
  let results = (outs Vlm_F32Matrix:$result);
}

def Vlm_MatmulOp : Vlm_Op<"matmul"> {
  let summary = "A linear layer without bias";
  let description = [{
    `result[r, n] = sum over k of input[r, k] * weights[n, k]`, accumulated in f32, except that a kernel may add products
    of two FP8 values with as few as 14 bits. With `experts`, which must not fall from one row to the next, `weights`
    is a stack of matrices, and row `r` is multiplied by matrix `experts[r]`.

    - C1: `weights` is constant or dequantized.
    - C2: `input` is `[rows, K]` and the result is `[rows, N]`. `weights` is `[N, K]`, or `[E * N, K]` with `experts`.
    - C3: an input that is in FP8, or was rounded to it, has FP8 weights.

    ```mlir
    %y = vlm.matmul %x, %w : (tensor<?x64xbf16>, tensor<16x64xbf16>) -> tensor<?x16xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatOrFp8Matrix:$input, Vlm_FloatMatrix:$weights, Optional<Vlm_Indices>:$experts);
  let results = (outs Vlm_F32Matrix:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$result, "::mlir::Value":$input, "::mlir::Value":$weights), [{
    build($_builder, $_state, result, input, weights, ::mlir::Value());
  }]>];
  let extraClassDeclaration = [{
    // The matrices in `weights`.
    int64_t getStacked();
  }];
}

def Vlm_RouteOp : Vlm_Op<"route"> {
  let summary = "Picks each token's experts, and sorts those choices by expert";
  let description = [{
    A token chooses the `k` experts with the highest logits, the lowest index first among equals. `weights[t, j]` is the
    softmax of its `j`-th choice: over those `k` if `renormalize`, and else over all. Logits that are not finite still
    give valid choices. Each choice becomes a row `r = rows[t, j]`, with `tokens[r] = t` and its expert in `experts[r]`.
    Rows are in the order of their experts, and in any order within one.

    `vlm.gather` by `tokens` makes the experts' input, and `vlm.blend_rows` by `rows` and `weights` sums their results.

    - C1: `rows` and `weights` have `k` columns, which is from 1 to the columns of `logits`.

    ```mlir
    %tokens, %experts, %rows, %weights = vlm.route %logits {renormalize = true}
        : (tensor<?x8xf32>) -> (tensor<?xi32>, tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>)
    ```
  }];
  let arguments = (ins Vlm_F32Matrix:$logits, BoolAttr:$renormalize);
  let results = (outs Vlm_Indices:$tokens, Vlm_Indices:$experts, Vlm_Records:$rows, Vlm_F32Matrix:$weights);
}

def Vlm_CastOp : Vlm_Op<"cast"> {
  let summary = "Rounds to the nearest value of another float type, ties to even";
  let description = [{
    The cast of a constant is a constant, and happens as the plan is written. Bytes, such as pixels, convert exactly.

    - C1: the shape stays the same.

    ```mlir
    %y = vlm.cast %x : (tensor<?x64xf32>) -> tensor<?x64xbf16>
    ```
  }];
  let arguments = (ins RankedTensorOf<[F32, F16, BF16, UI8]>:$input);
  let results = (outs Vlm_Floats:$result);
}

def Vlm_UnaryOp : Vlm_Op<"unary"> {
  let summary = "A function of each element";
  let description = [{
    `gelu` is the exact one, `gelu_tanh` its approximation by tanh, and `quick_gelu` is `x * sigmoid(1.702 x)`.

    - C1: the shape stays the same.

    ```mlir
    %y = vlm.unary silu %x : (tensor<?x64xf32>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Vlm_UnaryKind:$kind, Vlm_FloatMatrix:$input);
  let results = (outs Vlm_F32Matrix:$result);
  let assemblyFormat = "$kind operands " # typed;
}

def Vlm_BinaryOp : Vlm_Op<"binary"> {
  let summary = "A function of two elements";
  let description = [{
    - C1: `rhs` has the shape of `lhs`, or is a constant vector that applies to every row.
    - C2: the result has the shape of `lhs`.

    ```mlir
    %y = vlm.binary add %x, %bias : (tensor<?x64xf32>, tensor<64xbf16>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Vlm_BinaryKind:$kind, Vlm_FloatMatrix:$lhs, Vlm_Floats:$rhs);
  let results = (outs Vlm_F32Matrix:$result);
  let assemblyFormat = "$kind operands " # typed;
}

def Vlm_SliceOp : Vlm_Op<"slice", [AllElementTypesMatch<["input", "result"]>]> {
  let summary = "A range of columns";
  let description = [{
    `result[r, c] = input[r, offset + c]`.

    - C1: the range lies inside `input`.

    ```mlir
    %up = vlm.slice %x {offset = 8} : (tensor<?x16xf32>) -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$input, I64Attr:$offset);
  let results = (outs Vlm_FloatMatrix:$result);
}

def Vlm_PermuteColumnsOp : Vlm_Op<"permute_columns", [AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Reorders columns, to suit weights whose inputs were sorted by quantization group";
  let description = [{
    `result[r, c] = input[r, order[c]]`, where `order` holds each column once. With `experts`, it is a list of such
    orders, and row `r` takes number `experts[r]`.

    - C1: `order` is a constant with one entry a column, for each expert if there are any.
    - C2: the shape stays the same.

    ```mlir
    %y = vlm.permute_columns %x, %order : (tensor<?x64xf32>, tensor<64xi32>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$input, Vlm_Indices:$order, Optional<Vlm_Indices>:$experts);
  let results = (outs Vlm_FloatMatrix:$result);
}

def Vlm_GatherOp : Vlm_Op<"gather"> {
  let summary = "Picks rows of an embedding table or an activation";
  let description = [{
    `result[r, c] = source[indices[r], c]`. The host keeps indices in range.

    - C1: the result has the columns of `source`.

    ```mlir
    %x = vlm.gather %table, %ids : (tensor<512x64xbf16>, tensor<?xi32>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$source, Vlm_Indices:$indices);
  let results = (outs Vlm_F32Matrix:$result);
}

def Vlm_OverlayOp : Vlm_Op<"overlay"> {
  let summary = "Replaces some rows by rows of another matrix, or adds those to them";
  let description = [{
    Where `indices[r]` is negative, row `r` stays as it is, whatever `source` holds. Elsewhere it is replaced
    by `source[indices[r]]`, or that is added to it. This is how a vision tower's output enters the text model.

    - C1: `source` is not constant and has the columns of `input`, and the shape stays the same.

    ```mlir
    %y = vlm.overlay replace %x, %pool, %rows : (tensor<?x64xf32>, tensor<512x64xf32>, tensor<?xi32>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Vlm_OverlayKind:$kind, Vlm_FloatMatrix:$input, Vlm_F32Matrix:$source, Vlm_Indices:$indices);
  let results = (outs Vlm_F32Matrix:$result);
  let assemblyFormat = "$kind operands " # typed;
}

def Vlm_BlendRowsOp : Vlm_Op<"blend_rows"> {
  let summary = "Weighted sums of a table's rows, which interpolate learned positions or mix the results of experts";
  let description = [{
    `result[r, c] = sum over j of weights[r, j] * table[indices[r, j], c]`. The host keeps indices in range.

    - C1: the result has the columns of `table`.
    - C2: `indices` and `weights` have one shape.

    ```mlir
    %y = vlm.blend_rows %table, %rows, %weights
        : (tensor<16x64xbf16>, tensor<?x4xi32>, tensor<?x4xf32>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$table, Vlm_Records:$indices, Vlm_F32Matrix:$weights);
  let results = (outs Vlm_F32Matrix:$result);
}

def Vlm_JoinRowsOp : Vlm_Op<"join_rows", [AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Views each run of consecutive rows as one row";
  let description = [{
    Nothing moves. The result's type names its own row symbol, which the host keeps in proportion to the input's.

    - C1: the result's columns are a multiple of the input's.

    ```mlir
    %y = vlm.join_rows %x : (tensor<?x16xf32>) -> tensor<?x64xf32, #vlm.rows<"num_visual_tokens">>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$input);
  let results = (outs Vlm_FloatMatrix:$result);
}

def Vlm_FeedTokensOp : Vlm_Op<"feed_tokens"> {
  let summary = "Fills in the tokens that the previous job sampled, which the host has not seen yet";
  let description = [{
    `result[r] = ids[r]` if that is not negative, and else `max(0, samples[-1 - ids[r], 0])`.

    ```mlir
    %t = vlm.feed_tokens %ids, %samples : (tensor<?xi32>, tensor<4x42xi32>) -> tensor<?xi32>
    ```
  }];
  let arguments = (ins Vlm_Indices:$ids, Vlm_Records:$samples);
  let results = (outs Vlm_Indices:$result);
  let hasVerifier = 0;
}

def Vlm_RmsNormOp : Vlm_Op<"rms_norm"> {
  let summary = "Root-mean-square normalisation of each row, or of each head in it";
  let description = [{
    Each run `x` of `size(gain)` columns becomes `x / sqrt(mean(x * x) + epsilon) * gain`.

    - C1: `gain` is a constant whose size divides the columns.
    - C2: the shape stays the same.

    ```mlir
    %y = vlm.rms_norm %x, %gain {epsilon = 1.0e-6 : f32} : (tensor<?x64xf32>, tensor<64xbf16>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$input, Vlm_FloatVector:$gain, F32Attr:$epsilon);
  let results = (outs Vlm_F32Matrix:$result);
}

def Vlm_LayerNormOp : Vlm_Op<"layer_norm"> {
  let summary = "Layer normalisation of each row, without its bias";
  let description = [{
    With `d = x - mean(x)`, a row becomes `d / sqrt(mean(d * d) + epsilon) * gain`.

    - C1: `gain` is a constant with one entry a column.
    - C2: the shape stays the same.

    ```mlir
    %y = vlm.layer_norm %x, %gain {epsilon = 1.0e-6 : f32} : (tensor<?x64xf32>, tensor<64xbf16>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$input, Vlm_FloatVector:$gain, F32Attr:$epsilon);
  let results = (outs Vlm_F32Matrix:$result);
}

def Vlm_RopeTableOp : Vlm_Op<"rope_table"> {
  let summary = "The cosine and sine of each token's rotary angles";
  let description = [{
    With `angle = f32(positions[r, axes[i]]) * frequencies[i]` rounded to f32, `result[r, 2i] = scale * cos(angle)` and
    `result[r, 2i + 1] = scale * sin(angle)`. `axes` expresses plain, sectioned and interleaved rope alike.

    - C1: `positions` has three columns: time, height and width.
    - C2: `frequencies` and `axes` are constants of one size, and the result has twice as many columns.

    ```mlir
    %table = vlm.rope_table %positions, %frequencies, %axes {scale = 1.0 : f32}
        : (tensor<?x3xi32>, tensor<16xf32>, tensor<16xi32>) -> tensor<?x32xf32>
    ```
  }];
  let arguments = (ins Vlm_Records:$positions, 1DTensorOf<[F32]>:$frequencies, Vlm_Indices:$axes, F32Attr:$scale);
  let results = (outs Vlm_F32Matrix:$result);
}

def Vlm_RopeOp : Vlm_Op<"rope"> {
  let summary = "Rotates each head by a rope table";
  let description = [{
    A head has as many columns as `table`, say `2h`. Its columns `i` and `i + h`, holding `a` and `b`, become
    `a * cos - b * sin` and `b * cos + a * sin` of angle `i`.

    - C1: the table's columns are even and divide the input's.
    - C2: the shape stays the same.

    ```mlir
    %y = vlm.rope %x, %table : (tensor<?x64xf32>, tensor<?x32xf32>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$input, Vlm_F32Matrix:$table);
  let results = (outs Vlm_F32Matrix:$result);
}

def Vlm_KvScratchOp : Op<VlmDialect, "kv_scratch", [MemoryEffects<[MemAlloc]>]> {
  let summary = "A cache in the arena, with a slot for each row of `slots`";
  let description = [{
    It holds the keys and values of one `vlm.span_attention`, in the layout that the target's kernels read.

    - C1: the cache has one layer.

    ```mlir
    %cache = vlm.kv_scratch %slots : (tensor<?xi32>) -> !vlm.kv_cache<1, 2, 32, 64, bf16>
    ```
  }];
  let arguments = (ins Vlm_Indices:$slots);
  let results = (outs Vlm_KvCacheType:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Vlm_KvWriteOp : Vlm_Op<"kv_write", [AllTypesMatch<["cache", "result"]>]> {
  let summary = "Stores each token's keys or values in its slot";
  let description = [{
    Rounds to the cache's element type. The cache is updated in place; the result orders later reads after the write.

    - C1: `input` has `heads * head size` columns, and is in FP8 if and only if the cache is.
    - C2: `layer` is one of the cache's.

    ```mlir
    %written = vlm.kv_write key %cache, %k, %slots {layer = 0}
        : (!vlm.kv_cache<2, 2, 32, 64, bf16>, tensor<?x64xf32>, tensor<?xi32>) -> !vlm.kv_cache<2, 2, 32, 64, bf16>
    ```
  }];
  let arguments = (ins Vlm_Plane:$plane, Vlm_KvCacheType:$cache, Vlm_FloatOrFp8Matrix:$input, Vlm_Indices:$slots,
                       I64Attr:$layer);
  let results = (outs Vlm_KvCacheType:$result);
  let assemblyFormat = "$plane operands " # typed;
}

def Vlm_AttentionOp : Vlm_Op<"attention"> {
  let summary = "Causal grouped-query attention over the paged cache";
  let description = [{
    A row of `sequences` is a `SequenceRow` (plan/ports.h). A sequence's queries are its last tokens; the one at index
    `i` of its context weighs keys `j` with `i - window < j <= i` by `softmax(scale * q . k)`. A window of 0 is endless.
    A kernel may round the softmax weights to the queries' element type.

    - C1: the queries' heads are a multiple of the cache's, and the result has their shape.
    - C2: `layer` is one of the cache's.
    - C3: `sequences` has four columns.

    ```mlir
    %y = vlm.attention %q, %cache, %sequences, %pages {layer = 0, scale = 0.18 : f32, window = 0}
        : (tensor<?x128xbf16>, !vlm.kv_cache<2, 2, 32, 64, bf16>, tensor<?x4xi32>, tensor<?xi32>) -> tensor<?x128xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$queries, Vlm_KvCacheType:$cache, Vlm_Records:$sequences, Vlm_Indices:$pages,
                       I64Attr:$layer, F32Attr:$scale, ConfinedAttr<I64Attr, [IntNonNegative]>:$window);
  let results = (outs Vlm_F32Matrix:$result);
}

def Vlm_SpanAttentionOp : Vlm_Op<"span_attention"> {
  let summary = "Attention inside spans of rows, such as windows or whole images";
  let description = [{
    Query `r` weighs the keys in slots `spans[r, 0]` to `spans[r, 1]`, both included, by `softmax(scale * q . k)`.
    Neither column of `spans` ever falls from one row to the next, and no span passes the last row. `longest` is the most
    keys in a span, or 0 if that has no limit; it only guides the choice of kernel. A kernel may round the softmax weights
    to the cache's element type.

    - C1: the queries have the cache's heads, and the result has their shape.
    - C2: `spans` has two columns.

    ```mlir
    %y = vlm.span_attention %q, %cache, %spans {longest = 64, scale = 0.18 : f32}
        : (tensor<?x64xbf16>, !vlm.kv_cache<1, 2, 32, 64, bf16>, tensor<?x2xi32>) -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Vlm_FloatMatrix:$queries, Vlm_KvCacheType:$cache, Vlm_Records:$spans, F32Attr:$scale,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$longest);
  let results = (outs Vlm_F32Matrix:$result);
}

def Vlm_SampleOp : Vlm_Op<"sample"> {
  let summary = "Picks the next token of each row";
  let description = [{
    The rows of the operands and the result are the records of plan/sampling.h, which gives the rule.

    - C1: `settings`, `adjustments` and the result have as many columns as their records have words.
    - C2: `masks` has a bit for each column of `logits`, in whole words.

    ```mlir
    %samples = vlm.sample %logits, %settings, %adjustments, %masks
        : (tensor<?x512xf32>, tensor<?x10xi32>, tensor<?x3xi32>, tensor<?x16xi32>) -> tensor<?x42xi32>
    ```
  }];
  let arguments = (ins Vlm_F32Matrix:$logits, Vlm_Records:$settings, Vlm_Records:$adjustments, Vlm_Records:$masks);
  let results = (outs Vlm_Records:$result);
}

def Vlm_FusionOp : Op<VlmDialect, "fusion", [RecursiveMemoryEffects, RecursivelySpeculatable]> {
  let summary = "Ops that run as one kernel";
  let description = [{
    The prologue yields the anchor's activation, the anchor takes that as its argument and yields one matrix, and the
    epilogue takes that and yields the results. Regions use outer values directly, and constants stay outside. Without
    an anchor there is only an epilogue, with no argument: a row-wise kernel.

    - C1: the prologue and the anchor are both present or both absent.
    - C2: the anchor holds one `vlm.matmul`, perhaps after a `vlm.round_to_fp8` and a `vlm.dequantize`, or one
      attention op.
    - C3: each region yields the types that the next one takes, and the epilogue yields the results' types.

    ```mlir
    %y = vlm.fusion -> tensor<?x16xf32> prologue {
      vlm.yield %x : tensor<?x64xbf16>
    } anchor {
    ^bb0(%input: tensor<?x64xbf16>):
      %product = vlm.matmul %input, %w : (tensor<?x64xbf16>, tensor<16x64xbf16>) -> tensor<?x16xf32>
      vlm.yield %product : tensor<?x16xf32>
    } epilogue {
    ^bb0(%sum: tensor<?x16xf32>):
      %active = vlm.unary relu %sum : (tensor<?x16xf32>) -> tensor<?x16xf32>
      vlm.yield %active : tensor<?x16xf32>
    }
    ```
  }];
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region MaxSizedRegion<1>:$prologue, MaxSizedRegion<1>:$anchor, SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    attr-dict `->` type($results) (`prologue` $prologue^)? (`anchor` $anchor^)? `epilogue` $epilogue
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    // The matmul or attention, or null for a row-wise fusion.
    ::mlir::Operation* getAnchorOp();
  }];
}

def Vlm_YieldOp : Vlm_Op<"yield", [Terminator, HasParent<"FusionOp">]> {
  let summary = "Ends a region of a fusion";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict $values `:` type($values)";
  let hasVerifier = 0;
}

#endif
