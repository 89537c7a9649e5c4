#include "runtime/engine/step_runner.h"

#include <cstdlib>

#include "tests/engine/toy_model.h"

namespace {
thread_local int allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace vlmc {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;
using toy::FailsWith;

struct RecordingDevice final : Device {
  std::string Name() const override { return {}; }
  DeviceMemory Memory() const override { return {}; }
  absl::Status Load(int64_t) override { return absl::OkStatus(); }
  absl::Status Submit(const Job& submitted) override {
    job = &submitted;
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<Bytes>> Wait() override { return std::vector<Bytes>(); }

  std::span<const int32_t> Input(std::string_view port) const { return toy::ToyDevice::Input<int32_t>(*job, port); }

  const Job* job = nullptr;
};

struct StepRunnerTest : testing::Test {
  // Each sequence starts at position 0, and is sampled.
  static Batch BatchOf(const std::vector<int>& token_counts) {
    Batch batch;
    for (const int count : token_counts) {
      batch.AddText(std::vector<int32_t>(count), 0, std::vector<int32_t>(count));
      batch.AddLogitRow();
      batch.sampling.emplace_back();
    }
    return batch;
  }

  std::vector<int> EntriesFor(const std::vector<int>& token_counts) {
    EXPECT_EQ(runner.Submit(BatchOf(token_counts)), absl::OkStatus());
    return device.job->entries;
  }

  toy::Program program{toy::Describe()};
  RecordingDevice device;
  StepRunner runner = StepRunner::Create(program.get(), device).value();
};

TEST_F(StepRunnerTest, TakesTheFirstBucketThatFits) {
  EXPECT_THAT(EntriesFor({1}), ElementsAre(0, 3, 4));
  EXPECT_THAT(EntriesFor({1, 1}), ElementsAre(1, 3, 4));
  EXPECT_THAT(EntriesFor({2}), ElementsAre(2, 3, 4));
  EXPECT_THAT(runner.Submit(BatchOf({17})), FailsWith("a step of 17 tokens in 1 sequences"));
}

TEST_F(StepRunnerTest, LaysOutARaggedBatch) {
  Batch batch;
  batch.AddText(std::vector{7, 8, 9}, 3, std::vector{5, 2});
  batch.AddText(std::vector{-1}, 1, std::vector{9});
  ASSERT_EQ(runner.Submit(batch), absl::OkStatus());
  EXPECT_THAT(device.Input(ports::kKvSlots), ElementsAre(23, 8, 9, 37));
  EXPECT_THAT(device.Input(ports::kPositions), ElementsAre(3, 3, 3, 4, 4, 4, 5, 5, 5, 1, 1, 1));
  EXPECT_THAT(device.Input(ports::kSequences), ElementsAre(0, 3, 6, 0, 3, 1, 2, 2));
  EXPECT_THAT(device.Input(ports::kNumTokens), ElementsAre(4));
  EXPECT_THAT(device.Input(ports::kNumPages), ElementsAre(3));
  EXPECT_THAT(device.job->entries, ElementsAre(2));
  EXPECT_THAT(device.job->reads, IsEmpty());

  batch.AddLogitRow();
  ASSERT_EQ(runner.Submit(batch), absl::OkStatus());
  EXPECT_THAT(device.Input(ports::kLogitRows), ElementsAre(3));
  EXPECT_THAT(device.job->reads, ElementsAre(FieldsAre(ports::kLogits, toy::kVocabSize * sizeof(float))));
}

TEST_F(StepRunnerTest, AllocatesNothingOnceWarm) {
  const Batch batch = BatchOf({5, 1, 1});
  ASSERT_TRUE(runner.Submit(batch).ok());
  const int before = allocations;
  const bool ok = runner.Submit(batch).ok() && runner.WaitForSamples().ok();
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(ok);
}

TEST_F(StepRunnerTest, RefusesProgramsThatCannotGenerate) {
  fb::ProgramT description = toy::Describe();
  description.page_tokens = 0;
  EXPECT_THAT(StepRunner::Create(toy::Program(description).get(), device), FailsWith("leave no room for a sequence"));
  description.entries.pop_back();
  EXPECT_THAT(StepRunner::Create(toy::Program(description).get(), device), FailsWith("holds no text model"));
}

}  // namespace
}  // namespace vlmc
