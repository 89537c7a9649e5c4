// KV writes and both attention kernels against the cpu target in f32.
#include <algorithm>
#include <limits>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "plan/ports.h"
#include "support/math.h"
#include "tests/codegen/harness.h"

namespace vlmc::test {
namespace {

constexpr int kPageTokens = 64;
constexpr int kMaxTokens = 1024;

struct AttentionCase {
  std::string name;
  int query_heads;
  int kv_heads;
  int head_size;
  int window;
  std::vector<std::vector<int>> jobs;  // The tokens that each job adds to each sequence.
  bool fp8 = false;
  int context = 8192;

  friend void PrintTo(const AttentionCase& test, std::ostream* out) { *out << test.name; }

  std::string Mlir() const {
    const std::string text = R"(
func.func @attend(%q: tensor<?x$Qxf32> {vlm.input = "q"}, %k: tensor<?x$Kxf32> {vlm.input = "k"},
                  %v: tensor<?x$Kxf32> {vlm.input = "v"}, %slots: tensor<?xi32> {vlm.input = "kv_slots"},
                  %sequences: $S {vlm.input = "sequences"}, %pages: $P {vlm.input = "pages"}, %cache: $C)
    -> (tensor<?x$Qxf32> {vlm.output = "y"})
    attributes {vlm.limits = {num_tokens = $T, num_sequences = 128, num_pages = $L, query_tokens = $T}} {
  %scales = vlm.constant dense<0.011> : tensor<$Hxf32>
  %keys = $KEYS -> tensor<?x$Kx$E>
  %values = $VALUES -> tensor<?x$Kx$E>
  %keyed = vlm.kv_write key %cache, %keys, %slots {layer = 1} : ($C, tensor<?x$Kx$E>, tensor<?xi32>) -> $C
  %full = vlm.kv_write value %keyed, %values, %slots {layer = 1} : ($C, tensor<?x$Kx$E>, tensor<?xi32>) -> $C
  %y = vlm.attention %q, %full, %sequences, %pages {layer = 1, scale = $F : f32, window = $W}
      : (tensor<?x$Qxf32>, $C, $S, $P) -> tensor<?x$Qxf32>
  return %y : tensor<?x$Qxf32>
})";
    const auto stored = [&](std::string_view name) {
      return fp8 ? absl::StrCat("vlm.quantize ", name, ", %scales : (tensor<?x$Kxf32>, tensor<$Hxf32>)")
                 : absl::StrCat("vlm.unary neg ", name, " : (tensor<?x$Kxf32>)");
    };
    const std::string element = fp8 ? "f8E4M3FN" : "f32";
    const std::string whole = absl::StrReplaceAll(text, {{"$KEYS", stored("%k")}, {"$VALUES", stored("%v")}});
    return absl::StrReplaceAll(
        WithRows(whole, ports::kNumTokens),
        {{"$E", element},
         {"$H", absl::StrCat(kv_heads)},
         {"$F", fp8 ? "0.0022" : "0.2"},
         {"$L", absl::StrCat(128 * context / kPageTokens)},
         {"$Q", absl::StrCat(query_heads * head_size)},
         {"$K", absl::StrCat(kv_heads * head_size)},
         {"$S", WithRows("tensor<?x4xi32>", ports::kNumSequences)},
         {"$P", WithRows("tensor<?xi32>", ports::kNumPages)},
         {"$C", absl::StrCat("!vlm.kv_cache<2, ", kv_heads, ", ", head_size, ", 64, ", element, ">")},
         {"$T", absl::StrCat(kMaxTokens)},
         {"$W", absl::StrCat(window)}});
  }
};

// Sequences on shuffled pages.
class Batcher {
 public:
  Batcher(const AttentionCase& test, int pages) : test_(test), random_(test.head_size), free_pages_(pages) {
    std::iota(free_pages_.begin(), free_pages_.end(), 0);
    std::ranges::shuffle(free_pages_, random_);
  }

  Call Advance(const std::vector<int>& counts, bool poison) {
    lengths_.resize(std::max(lengths_.size(), counts.size()));
    pages_.resize(lengths_.size());
    std::vector<int> slots;
    std::vector<int> pages;
    std::vector<ports::SequenceRow> sequences;
    for (size_t index = 0; index < counts.size(); ++index) {
      if (counts[index] == 0) continue;
      sequences.push_back({static_cast<int>(slots.size()), counts[index], lengths_[index] + counts[index],
                           static_cast<int>(pages.size())});
      for (int& length = lengths_[index]; length < sequences.back().context_length; ++length) {
        if (length % kPageTokens == 0) {
          pages_[index].push_back(free_pages_.back());
          free_pages_.pop_back();
        }
        slots.push_back(pages_[index].back() * kPageTokens + length % kPageTokens);
      }
      pages.insert(pages.end(), pages_[index].begin(), pages_[index].end());
    }
    const size_t head_values = slots.size() * test_.head_size;
    Call call = {.sizes = {{ports::kNumTokens, slots.size()},
                           {ports::kNumSequences, sequences.size()},
                           {ports::kNumPages, pages.size()},
                           {ports::kQueryTokens, std::ranges::max(counts)},
                           {ports::kContextTokens,
                            std::ranges::max(sequences, {}, &ports::SequenceRow::context_length).context_length}},
                 .output_bytes = {{"y", head_values * test_.query_heads * sizeof(float)}}};
    call.Set("q", Noise(head_values * test_.query_heads, random_));
    for (const char* name : {"k", "v"}) {
      const size_t count = head_values * test_.kv_heads;
      call.Set(name, poison ? std::vector(count, std::numeric_limits<float>::quiet_NaN()) : Noise(count, random_));
    }
    call.Set(ports::kKvSlots, slots);
    call.Set(ports::kSequences, sequences);
    call.Set(ports::kPages, pages);
    return call;
  }

 private:
  const AttentionCase& test_;
  std::mt19937 random_;
  std::vector<int> free_pages_;
  std::vector<int> lengths_;
  std::vector<std::vector<int>> pages_;
};

class AttentionTest : public GpuTest, public testing::WithParamInterface<AttentionCase> {};

TEST_P(AttentionTest, MatchesTheCpuOnPagesThatHeldNans) {
  const AttentionCase& test = GetParam();
  int64_t tokens = 0;
  for (const std::vector<int>& job : test.jobs) tokens += std::reduce(job.begin(), job.end());
  const auto pages =
      static_cast<int>(RoundUp(tokens / kPageTokens + std::ssize(test.jobs.back()), kMaxTokens / kPageTokens));
  Runner reference(test.Mlir(), kReference, pages);
  Runner gpu(test.Mlir(), kGpu, pages);

  Batcher poison(test, pages);
  for (std::vector<int> counts = {kMaxTokens}; std::ssize(counts) * kMaxTokens <= int64_t{pages} * kPageTokens;
       counts.insert(counts.begin(), 0)) {
    gpu.Run<float>(poison.Advance(counts, true), "y");
  }
  Batcher batcher(test, pages);
  for (const std::vector<int>& job : test.jobs) {
    const Call call = batcher.Advance(job, false);
    const std::vector<float> result = gpu.Run<float>(call, "y");
    EXPECT_TRUE(RowsAgree(result, reference.Run<float>(call, "y"), int64_t{test.query_heads} * test.head_size))
        << "in job " << testing::PrintToString(job);
    EXPECT_TRUE(result == gpu.Run<float>(call, "y")) << "two runs differ in job " << testing::PrintToString(job);
  }
}

std::vector<AttentionCase> Cases() {
  const std::vector<std::vector<int>> mixed = {{70, 1, 3}, {1}, {1, 1}, {1, 130, 1}, {56}, {1, 1, 1}};
  // The second sequence passes the length at which decoding changes kernels, and then decodes among others.
  std::vector<std::vector<int>> past_short(8, {0, kMaxTokens});
  past_short.insert(past_short.end(), {{0, 1}, {70, 15, 3, 900}, {0, 1}, {1, 1}, {1, 1, 1, 1, 1}});
  return {
      {"SmallFp8", 14, 2, 64, 0, mixed, true},
      {"Fp8Window", 3, 3, 80, 50, mixed, true},
      {"Fp8HeadsOf256", 4, 2, 256, 0, mixed, true},
      {"Fp8Long", 28, 4, 128, 0, {{1000}, {1}, {900, 100}, {1, 1}, {1020}, {1}, {1, 1}}, true},
      {"PastShortContext", 8, 2, 128, 0, past_short, false, 16384},
      {"Fp8PastShortWindow", 20, 1, 32, 8200, past_short, true, 16384},
      {"SmallGroupOf7", 14, 2, 64, 0, mixed},
      {"SmallWindow", 8, 2, 128, 50, mixed},
      {"OneQueryHeadEach", 3, 3, 80, 0, mixed},
      {"GroupOf20", 20, 1, 32, 0, mixed},
      {"HeadsOf256", 4, 2, 256, 0, mixed},
      {"Long", 28, 4, 128, 0, {{1000}, {1}, {900, 100}, {1, 1}, {1020}, {1}, {1, 1}}},
      {"LongWindow", 16, 2, 128, 700, {{1000}, {1}, {1000}, {1}}},
      {"Crowd",
       28,
       4,
       128,
       0,
       {std::vector(100, 10), std::vector(100, 1), std::vector(40, 25), std::vector(16, 1), std::vector(100, 1)}},
  };
}

INSTANTIATE_TEST_SUITE_P(Kernels, AttentionTest, testing::ValuesIn(Cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace vlmc::test
