// Clones each function for a ladder of limits, cheapest first, so that a small job gets kernels made for its size.
// `vlm-infer-shapes` then brings the clones' types in line.
//
//   func @logits {vlm.limits = {num_rows = 8}}
// becomes, with decode=1,4,
//   func @logits_1 {vlm.entry = "logits", vlm.limits = {num_rows = 1}}
//   func @logits_4 {vlm.entry = "logits", vlm.limits = {num_rows = 4}}
//   func @logits_8 {vlm.entry = "logits", vlm.limits = {num_rows = 8}}

#include <algorithm>
#include <numeric>
#include <set>

#include "llvm/ADT/SmallVectorExtras.h"
#include "passes/pass_base.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "plan/ports.h"
#include "support/math.h"

namespace vlmc {
namespace {

struct Bucket {
  std::string suffix;
  llvm::SmallVector<std::pair<llvm::StringRef, int64_t>> limits;  // Those that it tightens.
};

// The sizes below `limit`, then `limit`.
std::set<int64_t> Ladder(llvm::ArrayRef<int64_t> sizes, int64_t limit) {
  std::set<int64_t> ladder = {limit};
  for (const int64_t size : sizes) ladder.insert(std::min(size, limit));
  return ladder;
}

// 0 if it has no cache.
int64_t PageTokensOf(mlir::func::FuncOp function) {
  const auto* cache = llvm::find_if(function.getArgumentTypes(), llvm::IsaPred<vlm::KvCacheType>);
  return cache == function.getArgumentTypes().end() ? 0 : llvm::cast<vlm::KvCacheType>(*cache).getPageTokens();
}

// For a function that attends, whose decode and prefill jobs want different kernels.
std::vector<Bucket> JobBuckets(mlir::func::FuncOp function, llvm::ArrayRef<int64_t> decode,
                               llvm::ArrayRef<int64_t> prefill, int64_t short_context) {
  const int64_t max_tokens = LimitOf(function, ports::kNumTokens);
  const int64_t max_sequences = LimitOf(function, ports::kNumSequences);
  const int64_t max_pages = LimitOf(function, ports::kNumPages);
  const int64_t max_queries = LimitOf(function, ports::kQueryTokens);

  std::vector<Bucket> buckets;
  const auto add = [&](const std::string& kind, int64_t tokens, int64_t queries) {
    const int64_t sequences = std::min(tokens, max_sequences);
    buckets.push_back({kind + std::to_string(tokens),
                       {{ports::kNumTokens, tokens},
                        {ports::kNumSequences, sequences},
                        {ports::kNumPages, CeilDiv(max_pages * sequences, max_sequences)},
                        {ports::kQueryTokens, queries}}});
  };
  const bool has_long = short_context > 0 && max_pages / max_sequences * PageTokensOf(function) > short_context;
  for (const int64_t tokens : Ladder(decode, std::min(max_sequences, max_tokens))) {
    add("_decode_", tokens, 1);
    if (!has_long) continue;
    buckets.back().limits.emplace_back(ports::kContextTokens, short_context);
    add("_decode_long_", tokens, 1);
  }
  for (const int64_t tokens : Ladder(prefill, max_tokens)) add("_prefill_", tokens, std::min(tokens, max_queries));
  return buckets;
}

std::vector<Bucket> RowBuckets(mlir::func::FuncOp function, llvm::StringRef symbol, llvm::ArrayRef<int64_t> sizes) {
  std::vector<Bucket> buckets;
  for (const int64_t rows : Ladder(sizes, LimitOf(function, symbol))) {
    buckets.push_back({"_" + std::to_string(rows), {{symbol, rows}}});
  }
  return buckets;
}

// For a vision tower. A bucket holds a whole number of tokens.
std::vector<Bucket> PatchBuckets(mlir::func::FuncOp function, llvm::ArrayRef<int64_t> sizes) {
  const int64_t max_patches = LimitOf(function, ports::kNumPatches);
  const int64_t max_tokens = LimitOf(function, ports::kNumVisualTokens);
  const int64_t token_patches = max_patches / std::gcd(max_patches, max_tokens);
  const auto whole = llvm::map_to_vector(sizes, [&](int64_t size) { return RoundUp(size, token_patches); });
  std::vector<Bucket> buckets = RowBuckets(function, ports::kNumPatches, whole);
  if (max_tokens == 0) return buckets;
  for (Bucket& bucket : buckets) {
    bucket.limits.emplace_back(ports::kNumVisualTokens, bucket.limits.front().second * max_tokens / max_patches);
  }
  return buckets;
}

// Null if the function has no result, or shapes have not been inferred.
vlm::RowsAttr RowsOfFirstResult(mlir::func::FuncOp function) {
  if (function.getNumResults() == 0) return nullptr;
  const auto type = llvm::dyn_cast<mlir::RankedTensorType>(function.getResultTypes().front());
  return type ? llvm::dyn_cast_or_null<vlm::RowsAttr>(type.getEncoding()) : nullptr;
}

void ReplaceByBuckets(mlir::func::FuncOp function, llvm::ArrayRef<Bucket> buckets, mlir::SymbolTable& symbols) {
  mlir::Builder builder(function);
  for (const Bucket& bucket : buckets) {
    mlir::NamedAttrList limits(function->getAttrOfType<mlir::DictionaryAttr>(vlm::kLimitsAttr));
    for (const auto& [symbol, limit] : bucket.limits) limits.set(symbol, builder.getI64IntegerAttr(limit));
    mlir::func::FuncOp clone = function.clone();
    clone.setName(function.getName().str() + bucket.suffix);
    clone->setAttr(vlm::kLimitsAttr, limits.getDictionary(builder.getContext()));
    symbols.insert(clone, function->getIterator());  // Renames it if the name is taken.
  }
  symbols.erase(function);
}

struct MakeBucketsPass : PassBase<MakeBucketsPass, mlir::ModuleOp> {
  static constexpr llvm::StringLiteral kName = "vlm-make-buckets";
  static constexpr llvm::StringLiteral kSummary = "Clone each function for a ladder of row limits";

  ListOption<int64_t> decode{*this, "decode", llvm::cl::desc("Row bounds for jobs with one token a sequence")};
  ListOption<int64_t> prefill{*this, "prefill", llvm::cl::desc("Token bounds for other jobs")};
  ListOption<int64_t> patches{*this, "patches", llvm::cl::desc("Patch bounds for vision jobs")};
  Option<int64_t> short_context{*this, "short-context",
                                llvm::cl::desc("Longer contexts get decode buckets of their own")};

  mlir::LogicalResult Run(mlir::ModuleOp module) {
    for (const int64_t size : llvm::concat<int64_t>(*decode, *prefill, *patches)) {
      if (size <= 0) return module.emitError("a bucket's size must be positive, but is ") << size;
    }
    mlir::SymbolTable symbols(module);
    for (mlir::func::FuncOp function : llvm::to_vector(module.getOps<mlir::func::FuncOp>())) {
      function->setAttr(vlm::kEntryAttr, function.getNameAttr());
      if (decode.empty() && prefill.empty() && patches.empty()) continue;
      if (LimitOf(function, ports::kNumPatches) > 0) {
        ReplaceByBuckets(function, PatchBuckets(function, *patches), symbols);
      } else if (LimitOf(function, ports::kQueryTokens) > 0) {
        for (const char* symbol : {ports::kNumTokens, ports::kNumSequences, ports::kNumPages}) {
          if (LimitOf(function, symbol) > 0) continue;
          return function.emitError("@") << function.getName() << " limits query_tokens, so it must limit " << symbol;
        }
        ReplaceByBuckets(function, JobBuckets(function, *decode, *prefill, short_context), symbols);
      } else if (const vlm::RowsAttr rows = RowsOfFirstResult(function)) {
        ReplaceByBuckets(function, RowBuckets(function, rows.getSymbol(), *decode), symbols);
      }
    }
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateMakeBucketsPass(llvm::ArrayRef<int64_t> decode, llvm::ArrayRef<int64_t> prefill,
                                                  llvm::ArrayRef<int64_t> patches, int64_t short_context) {
  auto pass = std::make_unique<MakeBucketsPass>();
  pass->decode = decode;
  pass->prefill = prefill;
  pass->patches = patches;
  pass->short_context = short_context;
  return pass;
}

}  // namespace vlmc
