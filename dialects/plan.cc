#include "dialects/plan.h"

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"

#include "dialects/plan_dialect.cc.inc"
#include "dialects/plan_enums.cc.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/plan_types.cc.inc"
#define GET_OP_CLASSES
#include "dialects/plan_ops.cc.inc"

namespace vlmc::plan {

void PlanDialect::initialize() {
  addTypes<BufferType>();
  addOperations<BufferOp, LaunchOp, HostOp>();
}

}  // namespace vlmc::plan
