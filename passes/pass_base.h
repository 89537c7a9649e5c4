#pragma once

#include <memory>

#include "dialects/vlm.h"
#include "mlir/Pass/Pass.h"

namespace vlmc {

// `Derived` supplies `kName`, `kSummary` and `mlir::LogicalResult Run(Op)`.
template <typename Derived, typename Op = mlir::func::FuncOp>
class PassBase : public mlir::OperationPass<Op> {
 public:
  llvm::StringRef getName() const override { return Derived::kName; }
  llvm::StringRef getArgument() const override { return Derived::kName; }
  llvm::StringRef getDescription() const override { return Derived::kSummary; }

 protected:
  // The pass manager copies the options itself.
  std::unique_ptr<mlir::Pass> clonePass() const override { return std::make_unique<Derived>(); }

  void runOnOperation() override {
    Op op = this->getOperation();
    if (!op->getRegion(0).hasOneBlock()) {
      op.emitError("expected a body of one block");
      return this->signalPassFailure();
    }
    if (mlir::failed(static_cast<Derived*>(this)->Run(op))) this->signalPassFailure();
  }

 private:
  friend Derived;
  PassBase() : mlir::OperationPass<Op>(Id()) {}

  static mlir::TypeID Id() {
    static const mlir::SelfOwningTypeID id;
    return id;
  }
};

}  // namespace vlmc
