// What the runtime does with a step that no compiler of this version writes.
#include "runtime/cpu/steps.h"

#include <gmock/gmock.h>

namespace vlmc::cpu {
namespace {

using testing::HasSubstr;

// Starts as a valid Gather of up to 2 rows of 3 columns, out of 4.
class StepsTest : public testing::Test {
 protected:
  struct Arena {
    int32_t rows = 2;
    float source[12] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    int32_t indices[2] = {3, 1};
    float result[6] = {};
  };

  absl::Status DecodeAndRun() {
    fb::StepT step;
    step.label = "test";
    step.work.Set(fb::HostT(host_));
    step.arguments = buffers_;
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(fb::Step::Pack(builder, &step));
    auto* const memory = reinterpret_cast<std::byte*>(&arena_);
    const absl::StatusOr<Step> decoded =
        DecodeStep(*flatbuffers::GetRoot<fb::Step>(builder.GetBufferPointer()), {.weights = memory, .arena = memory});
    ThreadPool pool(1);
    return decoded.ok() ? (*decoded)(pool) : decoded.status();
  }
  std::string Error() { return std::string(DecodeAndRun().message()); }

  Arena arena_;
  fb::HostT host_ = {.kind = fb::HostKind::Gather, .integers = {2, 3, 4, 0, 3, 0}};
  std::vector<fb::Buffer> buffers_ = {{fb::Space::Arena, 0, offsetof(Arena, rows), sizeof arena_.rows},
                                      {fb::Space::Arena, 0, offsetof(Arena, source), sizeof arena_.source},
                                      {fb::Space::Arena, 0, offsetof(Arena, indices), sizeof arena_.indices},
                                      {fb::Space::Arena, 0, offsetof(Arena, result), sizeof arena_.result}};
};

TEST_F(StepsTest, RunsAValidStep) {
  ASSERT_TRUE(DecodeAndRun().ok());
  EXPECT_THAT(arena_.result, testing::ElementsAre(9, 10, 11, 3, 4, 5));
}

TEST_F(StepsTest, RefusesAnUnknownKind) {
  host_.kind = static_cast<fb::HostKind>(900);
  EXPECT_EQ(Error(), "its kind, 900, is unknown");
}

TEST_F(StepsTest, RefusesTheArgumentsOfAnotherKind) {
  for (const fb::HostKind kind : fb::EnumValuesHostKind()) {
    host_.kind = kind;
    EXPECT_EQ(DecodeAndRun().ok(), kind == fb::HostKind::Gather) << fb::EnumNameHostKind(kind);
  }
}

TEST_F(StepsTest, CountsTheArguments) {
  host_.reals = {1};
  EXPECT_EQ(Error(), "it has too many arguments");
  buffers_.pop_back();
  EXPECT_EQ(Error(), "it has too few buffers");
  host_.integers.pop_back();
  EXPECT_EQ(Error(), "it has too few integers");
}

TEST_F(StepsTest, RefusesSizesThatOutgrowTheBuffers) {
  host_.integers.back() = 1;
  EXPECT_EQ(Error(), "buffer 1 has 48 bytes and needs 52");
  host_.integers[1] = int64_t{1} << 62;
  EXPECT_THAT(Error(), HasSubstr("integer 1 is 4611686018427387904 and should be from 1 to"));
}

TEST_F(StepsTest, RefusesAResultInTheWrongPlace) {
  buffers_.back() = {fb::Space::Weights, 0, 0, sizeof arena_.result};
  EXPECT_EQ(Error(), "it writes to the weights");
  buffers_.back() = {fb::Space::KvCache, 0, 0, sizeof arena_.result};
  EXPECT_EQ(Error(), "it takes the KV cache in place of a tensor");
  buffers_.back() = {fb::Space::Arena, 0, 1, sizeof arena_.result};
  EXPECT_EQ(Error(), "a buffer is misaligned");
}

TEST_F(StepsTest, RefusesAJobThatIsOutOfRange) {
  arena_.indices[1] = 4;
  EXPECT_EQ(Error(), "row 4 is out of range; there are 4");
  arena_.rows = 3;
  EXPECT_EQ(Error(), "the job has 3 rows, and this entry point takes 2 at most");
}

}  // namespace
}  // namespace vlmc::cpu
