#ifndef PLAN_OPS_TD
#define PLAN_OPS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def PlanDialect : Dialect {
  let name = "plan";
  let cppNamespace = "::vlmc::plan";
  let summary = "Buffers and the steps that run on them, in order";
  let description = [{
    A lowered entry point is a `func.func` with no arguments or results. `plan-memory` gives it `plan.arena_bytes`.
  }];
  let useDefaultTypePrinterParser = 1;
}

def Plan_BufferType : TypeDef<PlanDialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "A range of device memory";
}

def Plan_Space : I32EnumAttr<"Space", "where a buffer lives", [
  I32EnumAttrCase<"weights", 0>, I32EnumAttrCase<"arena", 1>, I32EnumAttrCase<"kv_cache", 2>,
  I32EnumAttrCase<"input", 3>, I32EnumAttrCase<"output", 4>]> {
  let cppNamespace = "::vlmc::plan";
}

def Plan_BufferOp : Op<PlanDialect, "buffer"> {
  let summary = "Names memory";
  let description = [{
    `label` is the name of an input or output, and a note elsewhere. An arena buffer lives from the first step that
    takes it to the last, and `plan-memory` sets its offset. A KV cache buffer is given as its range in page 0.

    ```mlir
    %x = plan.buffer arena "" bytes 4096 at 0
    ```
  }];
  let arguments = (ins Plan_Space:$space, StrAttr:$label, I64Attr:$bytes, I64Attr:$offset);
  let results = (outs Plan_BufferType:$result);
  let assemblyFormat = "$space $label `bytes` $bytes `at` $offset attr-dict";
}

def Plan_LaunchOp : Op<PlanDialect, "launch"> {
  let summary = "Launches a GPU kernel";
  let description = [{
    The kernel takes one pointer for each buffer. With `tiled = [rows, columns, box rows, box columns, element bytes]`
    the first buffer is a matrix, and is passed as a tensor map with a 128-byte swizzle instead.

    ```mlir
    plan.launch "rowwise_0" (%x, %y) {blocks = 8, cluster = 1, label = "rms_norm", shared_bytes = 0, threads = 256}
    ```
  }];
  let arguments = (ins StrAttr:$kernel, StrAttr:$label, Variadic<Plan_BufferType>:$buffers, I64Attr:$blocks,
                       I64Attr:$cluster, I64Attr:$threads, I64Attr:$shared_bytes,
                       OptionalAttr<DenseI64ArrayAttr>:$tiled);
  let assemblyFormat = "$kernel ` ` `(` $buffers `)` attr-dict";
}

def Plan_HostOp : Op<PlanDialect, "host"> {
  let summary = "Runs a kernel of the CPU runtime";
  let description = [{
    `kind` is a `HostKind` of plan/host_steps.fbs, which says what its buffers and numbers are.

    ```mlir
    plan.host "RmsNorm" (%count, %x, %gain, %y) {integers = array<i64: 64>, label = "rms_norm", reals = array<f32: 1.0e-6>}
    ```
  }];
  let arguments = (ins StrAttr:$kind, StrAttr:$label, Variadic<Plan_BufferType>:$buffers,
                       DenseI64ArrayAttr:$integers, DenseF32ArrayAttr:$reals);
  let assemblyFormat = "$kind ` ` `(` $buffers `)` attr-dict";
}

#endif
