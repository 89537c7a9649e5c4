#ifndef VLM_BASE_TD
#define VLM_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def VlmDialect : Dialect {
  let name = "vlm";
  let cppNamespace = "::vlmc::vlm";
  let summary = "Tensor operations of language models, over a flat batch of tokens";
  let description = [{
    An activation is a row-major matrix whose row count is symbolic. Arithmetic is in f32, whatever the operands' types,
    and only `vlm.cast`, `vlm.quantize`, `vlm.round_to_fp8` and `vlm.kv_write` round. FP8 is `f8E4M3FN`, whose largest
    value is 448.

    A `func.func` is an entry point of the plan. `vlm.input` on an argument names a value that the host supplies with
    each job; `vlm.output` on a result names a buffer that stays on the device, and on an argument reads that buffer.
    The function's `vlm.limits` gives the largest value of each symbolic size. `vlm.entry` on a bucket names the
    function that it was cloned from, and `vlm.index_bits` is the width that indices into its activations need.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Vlm_RowsAttr : AttrDef<VlmDialect, "Rows"> {
  let mnemonic = "rows";
  let summary = "The symbolic row count of a tensor, as its encoding";
  let description = [{
    `tensor<?x64xf32, #vlm.rows<"num_tokens", 8>>` has as many rows as the i32 input `num_tokens` says, and 8 at most.
    With `"num_tokens" * 2, 16` it has twice as many, and 16 at most. The bound is 0 until `vlm-infer-shapes` has run.
  }];
  let parameters = (ins StringRefParameter<>:$symbol, DefaultValuedParameter<"int64_t", "0">:$bound,
                        DefaultValuedParameter<"int64_t", "1">:$times);
  let builders = [AttrBuilder<(ins "::llvm::StringRef":$symbol, "int64_t":$bound), [{
    return $_get($_ctxt, symbol, bound, 1);
  }]>];
  let assemblyFormat = "`<` $symbol (` ` `*` $times^)? (`,` $bound^)? `>`";
}

def Vlm_KvCacheType : TypeDef<VlmDialect, "KvCache"> {
  let mnemonic = "kv_cache";
  let summary = "The paged keys and values of all sequences";
  let description = [{
    `!vlm.kv_cache<layers, heads, head size, tokens a page, element>`. A page holds every layer of its tokens. Slot `s`
    is token `s % tokens a page` of page `s / tokens a page`. The order inside a page is the target's choice.
  }];
  let parameters = (ins "int64_t":$layers, "int64_t":$heads, "int64_t":$headSize, "int64_t":$pageTokens,
                        "::mlir::Type":$elementType);
  let assemblyFormat = "`<` $layers `,` $heads `,` $headSize `,` $pageTokens `,` $elementType `>`";
}

class Vlm_Enum<string name, list<I32EnumAttrCase> cases> : I32EnumAttr<name, name, cases> {
  let cppNamespace = "::vlmc::vlm";
}

def Vlm_UnaryKind : Vlm_Enum<"UnaryKind", [
  I32EnumAttrCase<"silu", 0>, I32EnumAttrCase<"sigmoid", 1>, I32EnumAttrCase<"tanh", 2>,
  I32EnumAttrCase<"relu", 3>, I32EnumAttrCase<"exp", 4>, I32EnumAttrCase<"neg", 5>,
  I32EnumAttrCase<"gelu", 6>, I32EnumAttrCase<"gelu_tanh", 7>, I32EnumAttrCase<"quick_gelu", 8>]>;

def Vlm_BinaryKind : Vlm_Enum<"BinaryKind", [
  I32EnumAttrCase<"add", 0>, I32EnumAttrCase<"sub", 1>, I32EnumAttrCase<"mul", 2>,
  I32EnumAttrCase<"div", 3>, I32EnumAttrCase<"max", 4>, I32EnumAttrCase<"min", 5>]>;

def Vlm_OverlayKind : Vlm_Enum<"OverlayKind", [I32EnumAttrCase<"replace", 0>, I32EnumAttrCase<"add", 1>]>;

def Vlm_Plane : Vlm_Enum<"Plane", [I32EnumAttrCase<"key", 0>, I32EnumAttrCase<"value", 1>]>;

def Vlm_Floats : RankedTensorOf<[F32, F16, BF16]>;
def Vlm_FloatMatrix : 2DTensorOf<[F32, F16, BF16]>;
def Vlm_FloatVector : 1DTensorOf<[F32, F16, BF16]>;
def Vlm_F32Matrix : 2DTensorOf<[F32]>;
def Vlm_Indices : 1DTensorOf<[I32]>;
def Vlm_Records : 2DTensorOf<[I32]>;
def Vlm_Integers : 2DTensorOf<[UI<4>, UI8]>;
def Vlm_Fp8Matrix : 2DTensorOf<[F8E4M3FN]>;
def Vlm_FloatOrFp8Matrix : 2DTensorOf<[F32, F16, BF16, F8E4M3FN]>;

#endif
