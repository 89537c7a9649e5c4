#include "runtime/engine/memory_budget.h"

#include "gmock/gmock.h"

namespace vlmc {
namespace {

using testing::AllOf;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::Not;

// A whole context is 10 pages.
constexpr MemoryNeeds kNeeds = {
    .fixed_bytes = 5000, .page_bytes = 100, .page_tokens = 64, .max_model_len = 600, .max_sequences = 8};

DeviceMemory WithFree(uint64_t bytes) { return {.total_bytes = 20000, .free_bytes = bytes}; }

std::string Refusal(const MemoryNeeds& needs, uint64_t free_bytes, const MemoryFlags& flags = {}) {
  return std::string(BudgetMemory(needs, WithFree(free_bytes), flags).status().message());
}

TEST(BudgetMemory, TakesWhatIsFreeButNoMoreThanCanBeUsed) {
  EXPECT_THAT(BudgetMemory(kNeeds, WithFree(9099), {}).value(), FieldsAre(40, 600));
  EXPECT_THAT(BudgetMemory(kNeeds, WithFree(20000), {}).value(), FieldsAre(80, 600));
  EXPECT_THAT(BudgetMemory(kNeeds, WithFree(20000), {.max_model_len = 65}).value(), FieldsAre(16, 65));
}

TEST(BudgetMemory, ObeysTheCaps) {
  EXPECT_THAT(BudgetMemory(kNeeds, WithFree(20000), {.kv_cache_memory_bytes = 1250}).value(), FieldsAre(12, 600));
  EXPECT_THAT(BudgetMemory(kNeeds, WithFree(20000), {.gpu_memory_utilization = 0.5}).value(), FieldsAre(50, 600));
  EXPECT_THAT(BudgetMemory(kNeeds, WithFree(7000), {.gpu_memory_utilization = 0.5}).value(), FieldsAre(20, 600));
}

TEST(BudgetMemory, KeepsSlotsWithin32Bits) {
  const MemoryNeeds needs = {.page_bytes = 1, .page_tokens = 64, .max_model_len = 1 << 24, .max_sequences = 256};
  EXPECT_EQ(BudgetMemory(needs, {uint64_t{1} << 40, uint64_t{1} << 40}, {})->kv_pages, (1 << 25) - 1);
}

TEST(BudgetMemory, ShortensAContextThatNobodyAskedFor) {
  EXPECT_THAT(BudgetMemory(kNeeds, WithFree(5300), {}).value(), FieldsAre(3, 192));
}

TEST(BudgetMemory, RefusesAnExplicitLengthThatDoesNotFit) {
  const auto explains =
      AllOf(HasSubstr("weights and buffers take 5000 bytes"), HasSubstr("600 tokens takes 1000 bytes"),
            HasSubstr("the device has 5300 bytes"), HasSubstr("or pass --max-model-len 192"));
  EXPECT_THAT(Refusal(kNeeds, 5300, {.max_model_len = 600}), explains);
  MemoryNeeds compiled_so = kNeeds;
  compiled_so.explicit_max_model_len = true;
  EXPECT_THAT(Refusal(compiled_so, 5300), explains);
  EXPECT_THAT(BudgetMemory(compiled_so, WithFree(5300), {.max_model_len = 192}).value(), FieldsAre(3, 192));
  EXPECT_THAT(Refusal(kNeeds, 20000, {.max_model_len = 601}), HasSubstr("compiled for at most 600 tokens"));
}

TEST(BudgetMemory, RefusesWeightsThatDoNotFit) {
  EXPECT_THAT(Refusal(kNeeds, 4000), AllOf(HasSubstr("the device has 4000 bytes"), Not(HasSubstr("--max-model-len"))));
}

TEST(BudgetMemory, NamesCapsAndTheValuesThatWouldDo) {
  MemoryFlags flags = {.max_model_len = 600, .kv_cache_memory_bytes = 10, .gpu_memory_utilization = 0.1};
  EXPECT_THAT(Refusal(kNeeds, 20000, flags),
              AllOf(HasSubstr("--gpu-memory-utilization allows 2000 bytes (2.0 KiB); raise it to 0.3,"),
                    HasSubstr("--kv-cache-memory-bytes allows 10 bytes (0.0 KiB); raise it to 1000")));
  flags.kv_cache_memory_bytes = 1000;
  flags.gpu_memory_utilization = 0.3;
  EXPECT_THAT(BudgetMemory(kNeeds, WithFree(20000), flags).value(), FieldsAre(10, 600));
}

}  // namespace
}  // namespace vlmc
