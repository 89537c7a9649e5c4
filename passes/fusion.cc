#include "passes/fusion.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/TypeSwitch.h"

namespace vlmc {
namespace {

using OpSet = llvm::SmallPtrSet<mlir::Operation*, 16>;

// Ops to fuse at the place of the last one.
struct Group {
  llvm::SmallSetVector<mlir::Operation*, 16> members;
  // Ops above the last member that depend on a member, and so have to move below the fusion.
  llvm::SmallVector<mlir::Operation*> displaced;
};

void InsertUsers(mlir::Operation* op, OpSet& set) {
  for (mlir::Operation* user : op->getUsers()) set.insert(op->getBlock()->findAncestorOpInBlock(*user));
}

// A fusion yields only the last cache of a chain of writes, so no other op may need an earlier one.
bool HidesCache(const Group& group, mlir::Operation* op) {
  auto write = llvm::dyn_cast<vlm::KvWriteOp>(op);
  return write && group.members.contains(write.getCache().getDefiningOp()) && !write.getCache().hasOneUse();
}

bool NeedsMemberInMemory(const Group& group, mlir::Operation* op) {
  return llvm::any_of(op->getOpOperands(), [&](mlir::OpOperand& operand) {
    return group.members.contains(operand.get().getDefiningOp()) && IsReadFromMemory(operand);
  });
}

// One scan down from `seed`, which ends at the members' last user: within a layer, for a transformer.
Group Collect(mlir::Operation* seed, bool takes_independent_ops, Admit admit) {
  Group group;
  OpSet users_ahead;
  OpSet blocked;  // These read a member through an op that stays outside.
  llvm::SmallVector<mlir::Operation*> dependents;
  const auto take = [&](mlir::Operation* op) {
    group.members.insert(op);
    InsertUsers(op, users_ahead);
    group.displaced.append(dependents.begin() + group.displaced.size(), dependents.end());
  };

  take(seed);
  for (mlir::Operation* op = seed->getNextNode(); op != nullptr; op = op->getNextNode()) {
    if (users_ahead.empty() && !(takes_independent_ops && dependents.empty())) break;
    const bool is_user = users_ahead.erase(op);
    const bool is_blocked = blocked.contains(op);
    if ((is_user || takes_independent_ops) && !is_blocked && !HidesCache(group, op) &&
        !NeedsMemberInMemory(group, op) && admit(op)) {
      take(op);
    } else if (is_user || is_blocked) {
      dependents.push_back(op);
      InsertUsers(op, blocked);
    }
  }
  return group;
}

// An unused value is kept too, since it may be the cache after a write.
llvm::SmallVector<mlir::Value> EscapingValues(const Group& group) {
  const auto is_outside = [&](mlir::Operation* user) { return !group.members.contains(user); };
  llvm::SmallVector<mlir::Value> values;
  for (mlir::Operation* member : group.members) {
    const mlir::Value value = member->getResult(0);
    if (value.use_empty() || llvm::any_of(value.getUsers(), is_outside)) values.push_back(value);
  }
  return values;
}

// Moves all members into the epilogue of a new fusion.
vlm::FusionOp Enclose(const Group& group) {
  const llvm::SmallVector<mlir::Value> escaping = EscapingValues(group);
  const mlir::Location location = group.members.front()->getLoc();
  mlir::OpBuilder builder(group.members.back()->getNextNode());
  auto fusion = vlm::FusionOp::create(builder, location, mlir::TypeRange(mlir::ValueRange(escaping)));
  for (mlir::Operation* op : llvm::reverse(group.displaced)) op->moveAfter(fusion);

  mlir::Block* epilogue = builder.createBlock(&fusion.getEpilogue());
  for (mlir::Operation* member : group.members) member->moveBefore(epilogue, epilogue->end());
  for (auto [inner, outer] : llvm::zip_equal(escaping, fusion.getResults())) {
    mlir::Value(inner).replaceUsesWithIf(outer,
                                         [&](mlir::OpOperand& use) { return !group.members.contains(use.getOwner()); });
  }
  vlm::YieldOp::create(builder, location, escaping);
  return fusion;
}

}  // namespace

bool IsReadFromMemory(mlir::OpOperand& operand) {
  return llvm::TypeSwitch<mlir::Operation*, bool>(operand.getOwner())
      .Case<vlm::GatherOp, vlm::OverlayOp>([&](auto op) { return &operand == &op.getSourceMutable(); })
      .Case([&](vlm::BlendRowsOp blend) { return &operand != &blend.getIndicesMutable(); })
      .Case([&](vlm::RopeOp rope) { return &operand == &rope.getTableMutable(); })
      .Default(false);
}

vlm::FusionOp WrapAnchor(mlir::Operation* anchor) {
  const mlir::Location location = anchor->getLoc();
  const mlir::Value input = anchor->getOperand(0);
  const mlir::Value result = anchor->getResult(0);
  mlir::OpBuilder builder(anchor);
  auto fusion = vlm::FusionOp::create(builder, location, anchor->getResultTypes());
  anchor->replaceAllUsesWith(fusion);

  builder.createBlock(&fusion.getPrologue());
  vlm::YieldOp::create(builder, location, input);

  mlir::Block* block = builder.createBlock(&fusion.getAnchor(), {}, input.getType(), location);
  anchor->moveBefore(block, block->end());
  anchor->setOperand(0, block->getArgument(0));
  vlm::YieldOp::create(builder, location, result);

  block = builder.createBlock(&fusion.getEpilogue(), {}, result.getType(), location);
  vlm::YieldOp::create(builder, location, block->getArgument(0));
  return fusion;
}

void GrowEpilogue(vlm::FusionOp fusion, Admit admit) {
  const Group group = Collect(fusion, /*takes_independent_ops=*/false, admit);
  if (group.members.size() == 1) return;
  // The old fusion is enclosed like any member, then dissolves into the new one.
  vlm::FusionOp grown = Enclose(group);
  grown.getPrologue().takeBody(fusion.getPrologue());
  grown.getAnchor().takeBody(fusion.getAnchor());
  mlir::Value accumulator = fusion.getResult(0);
  accumulator.replaceAllUsesWith(grown.getEpilogue().addArgument(accumulator.getType(), fusion.getLoc()));
  fusion.erase();
}

vlm::FusionOp GrowRowwise(mlir::Operation* seed, Admit admit) {
  return Enclose(Collect(seed, /*takes_independent_ops=*/true, admit));
}

llvm::SmallVector<vlm::FusionOp> MatmulFusions(mlir::func::FuncOp function) {
  return llvm::filter_to_vector(function.getOps<vlm::FusionOp>(), [](vlm::FusionOp fusion) {
    return llvm::isa_and_nonnull<vlm::MatmulOp>(fusion.getAnchorOp());
  });
}

void CopyFedTokens(mlir::Block& block) {
  for (vlm::GatherOp gather : block.getOps<vlm::GatherOp>()) {
    auto feed = gather.getIndices().getDefiningOp<vlm::FeedTokensOp>();
    if (!feed) continue;
    gather.getIndicesMutable().set(mlir::OpBuilder(gather).clone(*feed)->getResult(0));
    if (feed->use_empty()) feed.erase();
  }
}

}  // namespace vlmc
