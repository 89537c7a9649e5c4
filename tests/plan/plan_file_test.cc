#include "plan/plan_file.h"

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "tests/folder.h"

namespace vlmc {
namespace {

using fb::Space;
using testing::HasSubstr;

constexpr uint64_t kStart = sizeof(PlanHeader);
constexpr uint64_t kSegment = 64;
constexpr uint64_t kWraps = UINT64_MAX - 7;  // Adding 16 to it gives 8.

// The parts of a sound GPU plan, in which every buffer ends where its space does.
struct Parts {
  Parts() {
    program.target = "sm_90";
    program.dtype = "bf16";
    program.weight_bytes = weights.size();
    program.page_bytes = 32;
    program.segments = {SegmentAt(0), SegmentAt(kSegment)};
    for (const char* name : {"in", "out"}) {
      fb::PortT& port = Add(program.ports);
      port.name = name;
      port.bytes = 16;
    }
    Add(program.kernels).name = "kernel";
    Add(program.entries).name = "forward";
    entry().arena_bytes = 48;
    fb::LimitT& limit = Add(entry().limits);
    limit.name = "num_tokens";
    limit.most = 7;
    Add(entry().steps).arguments = {{Space::Weights, 0, 112, 16},
                                    {Space::Arena, 0, 32, 16},
                                    {Space::KvCache, 0, 16, 16},
                                    {Space::Input, 0, 0, 16},
                                    {Space::Output, 1, 0, 16}};
    step().work.Set(fb::LaunchT());
    Add(launch().tensor_maps).element_bytes = 2;
    map().sizes = {4, 2};
    map().box = {4, 1};
  }

  template <typename T>
  static T& Add(std::vector<std::unique_ptr<T>>& list) {
    return *list.emplace_back(std::make_unique<T>());
  }
  fb::EntryT& entry() { return *program.entries.front(); }
  fb::StepT& step() { return *entry().steps.front(); }
  fb::LaunchT& launch() { return *step().work.AsLaunch(); }
  fb::TensorMapT& map() { return *launch().tensor_maps.front(); }

  fb::Segment SegmentAt(uint64_t offset) const {
    return {kStart + offset, kSegment, offset, kSegment, Checksum(AsBytes(weights).subspan(offset, kSegment))};
  }

  std::string Program() const {
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(fb::Program::Pack(builder, &program));
    return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
  }

  // The file, with checksums that are right for whatever the parts hold.
  std::string Sealed(const std::string& serialized) const {
    PlanHeader sealed = header;
    sealed.program_offset = kStart + weights.size();
    sealed.program_bytes = serialized.size();
    sealed.program_checksum = Checksum(AsBytes(serialized));
    sealed.checksum = sealed.ComputeChecksum();
    return absl::StrCat(AsText(std::as_bytes(std::span(&sealed, 1))), weights, serialized);
  }
  std::string Sealed() const { return Sealed(Program()); }

  PlanHeader header;
  std::string weights = std::string(kSegment, 'a') + std::string(kSegment, 'b');
  fb::ProgramT program;
};

class Plan : public testing::Test {
 protected:
  using Change = std::function<void(Parts&)>;

  absl::StatusOr<std::unique_ptr<PlanFile>> Open(std::string_view contents) const {
    folder_.Write("a.plan", contents);
    return PlanFile::Open(folder_.path() / "a.plan");
  }

  // Empty if the whole plan passes.
  std::string Refusal(std::string_view contents) const {
    const auto plan = Open(contents);
    return std::string((plan.ok() ? (*plan)->CheckWeights() : plan.status()).message());
  }

  void ExpectEachRefused(const std::vector<Change>& changes, const std::string& message) const {
    for (size_t index = 0; index < changes.size(); ++index) {
      Parts parts;
      changes[index](parts);
      EXPECT_THAT(Refusal(parts.Sealed()), HasSubstr(message)) << "change " << index;
    }
  }

  Folder folder_;
  const std::string sound_ = Parts().Sealed();
};

TEST_F(Plan, ReadsASoundOne) {
  ASSERT_EQ(Refusal(sound_), "");
  const auto plan = Open(sound_).value();
  EXPECT_EQ(plan->FindPort("out"), 1);
  EXPECT_EQ(plan->FindPort("other"), std::nullopt);
  EXPECT_EQ(plan->ArenaBytes(), 48);
  EXPECT_EQ(plan->FixedBytes(), 128 + 48 + 2 * 16);
  const fb::Entry& entry = *plan->program().entries()->Get(0);
  EXPECT_EQ(LimitOf(entry, "num_tokens"), 7);
  EXPECT_EQ(LimitOf(entry, "num_rows"), std::nullopt);
}

TEST_F(Plan, SaysHowToMakeOneWhenGivenSomethingElse) {
  for (const std::filesystem::path& path : {folder_.path(), folder_.path() / "ORG/NAME"}) {
    EXPECT_THAT(PlanFile::Open(path).status().message(), HasSubstr("; make a plan with `vlmc compile MODEL"));
  }
}

TEST_F(Plan, NoticesAFlippedBitInAnyByte) {
  const std::vector<std::pair<size_t, std::string>> section_ends = {
      {kPlanMagic.size(), "a.plan: this is not a plan"},
      {kStart, "a.plan: the plan is damaged (the header's checksum is wrong); copy or compile it again"},
      {kStart + kSegment, "a.plan: the plan is damaged (the weights at byte 4096 fail their checksum)"},
      {kStart + 2 * kSegment, "the weights at byte 4160 fail their checksum"},
      {sound_.size(), "the program's checksum is wrong"}};
  size_t at = 0;
  for (const auto& [end, message] : section_ends) {
    for (; at < end; ++at) {
      std::string damaged = sound_;
      damaged[at] ^= static_cast<char>(1 << at % 8);
      ASSERT_THAT(Refusal(damaged), HasSubstr(message)) << "byte " << at;
    }
  }
}

TEST_F(Plan, NoticesMissingAndTrailingBytes) {
  EXPECT_THAT(Refusal(""), HasSubstr("this is not a plan"));
  EXPECT_THAT(Refusal(sound_.substr(0, kStart - 1)), HasSubstr("cut short inside its header"));
  for (const size_t size : {kStart, kStart + 1, kStart + 2 * kSegment, sound_.size() - 1, sound_.size() + 1}) {
    EXPECT_THAT(Refusal((sound_ + '\0').substr(0, size)),
                HasSubstr(absl::StrCat("it has ", size, " bytes and should have ", sound_.size())));
  }
}

TEST_F(Plan, NamesANewerFormatOrFeature) {
  Parts newer;
  newer.header.format_version = kPlanFormatVersion + 1;
  newer.header.compiler_version.fill('9');  // With no terminator.
  EXPECT_THAT(
      Refusal(newer.Sealed("laid out some other way")),
      HasSubstr(absl::StrCat("has format ", kPlanFormatVersion + 1, " from vlmc ", std::string(31, '9'), ", ")));
  ExpectEachRefused({[](Parts& parts) { parts.program.features = {"warp_drive"}; }}, "needs the feature 'warp_drive'");
}

TEST_F(Plan, RefusesAProgramThatIsMalformedOrMisplaced) {
  const Parts sound;
  const std::string program = sound.Program();
  for (const std::string& bad : {std::string(), std::string(64, '\xFF'), program.substr(0, program.size() / 2)}) {
    EXPECT_THAT(Refusal(sound.Sealed(bad)), HasSubstr("the program is malformed"));
  }
  ExpectEachRefused({[](Parts& parts) { parts.weights += 'c'; }}, "the program is misplaced");
}

// Whatever a program says, checking it reads only the file.
TEST_F(Plan, SurvivesAnyChangedByteOfAProgramWithAValidChecksum) {
  const Parts sound;
  const std::string program = sound.Program();
  for (size_t at = 0; at < program.size(); ++at) {
    std::string changed = program;
    changed[at] = static_cast<char>(~changed[at]);
    const std::string refusal = Refusal(sound.Sealed(changed));
    EXPECT_THAT(refusal, testing::AnyOf("", HasSubstr("the plan is damaged"), HasSubstr("needs the feature")));
  }
}

TEST_F(Plan, RefusesSizesThatCouldWrap) {
  ExpectEachRefused({[](Parts& parts) { parts.program.weight_bytes = kWraps; },
                     [](Parts& parts) { parts.program.page_bytes = kWraps; },
                     [](Parts& parts) { parts.program.ports.back()->bytes = kWraps; },
                     [](Parts& parts) { parts.entry().arena_bytes = kWraps; }},
                    "is out of range");
}

TEST_F(Plan, RefusesABufferOutsideItsSpace) {
  std::vector<fb::Buffer> buffers = {{Space::Input, 2, 0, 1}, {Space::Output, 2, 0, 1}, {Space{5}, 0, 0, 1}};
  Parts sound;
  for (const fb::Buffer& last : sound.step().arguments) {
    buffers.emplace_back(last.space(), last.port(), last.offset() + 1, last.bytes());
    buffers.emplace_back(last.space(), last.port(), last.offset(), last.bytes() + 1);
    buffers.emplace_back(last.space(), last.port(), kWraps, 16);
    buffers.emplace_back(last.space(), last.port(), 16, kWraps);
  }
  std::vector<Change> changes;
  for (const fb::Buffer& buffer : buffers) {
    changes.emplace_back([=](Parts& parts) { parts.step().arguments.push_back(buffer); });
  }
  ExpectEachRefused(changes, "a step of 'forward' is out of range");
}

TEST_F(Plan, RefusesWorkThatDoesNotFit) {
  ExpectEachRefused(
      {[](Parts& parts) { parts.launch().kernel = 1; }, [](Parts& parts) { parts.program.target = "cpu"; },
       [](Parts& parts) { parts.step().work.Set(fb::HostT()); }, [](Parts& parts) { parts.map().argument = 5; },
       [](Parts& parts) { parts.map().element_bytes = 4; },
       [](Parts& parts) { parts.map().sizes = {uint64_t{1} << 32, uint64_t{1} << 32}; },
       [](Parts& parts) { parts.map().box.pop_back(); },
       [](Parts& parts) { parts.map().sizes = {}, parts.map().box = {}; },
       [](Parts& parts) { parts.map().sizes.resize(6, 1), parts.map().box.resize(6, 1); }},
      "a step of 'forward' is out of range");
}

TEST_F(Plan, RefusesSegmentsThatLeaveGapsOrReachOutside) {
  const auto second = [](uint64_t file_offset, uint64_t stored, uint64_t offset, uint64_t bytes) -> Change {
    return [=](Parts& parts) { parts.program.segments.back() = {file_offset, stored, offset, bytes, 0}; };
  };
  const std::vector<Change> changes = {second(kStart + 65, 63, 64, 64),
                                       second(kStart + 64, 65, 64, 64),
                                       second(kStart + 64, 0, 64, 64),
                                       second(kStart + 64, 64, 63, 64),
                                       second(kStart + 64, 64, 64, 65),
                                       second(kStart + 64, kWraps, 64, kWraps),
                                       second(kWraps, 64, 64, 64),
                                       second(kStart, 64, 64, 64),
                                       [](Parts& parts) { parts.program.segments.pop_back(); },
                                       [](Parts& parts) { parts.program.weight_bytes += 8; },
                                       [](Parts& parts) { parts.weights += "unlisted"; }};
  ExpectEachRefused(changes, "the weight table does not match the file");
  for (const Change& change : changes) {
    ExpectEachRefused({[&](Parts& parts) { parts.program.dummy_weights = true, change(parts); }}, "the weight table");
  }
}

TEST_F(Plan, LetsOnlyDummyWeightsRepeat) {
  Parts parts;
  parts.program.segments.emplace_back(kStart, kSegment, 2 * kSegment, 1000, parts.SegmentAt(0).checksum());
  parts.program.weight_bytes += 1000;
  EXPECT_THAT(Refusal(parts.Sealed()), HasSubstr("the weight table does not match the file"));
  parts.program.dummy_weights = true;
  EXPECT_EQ(Refusal(parts.Sealed()), "");
}

// A tower for up to 2 tokens of 4 patches, whose results have rows of 16 bytes.
fb::VisionModelT& AddTower(Parts& parts) {
  fb::EntryT& entry = Parts::Add(parts.program.entries);
  entry = parts.entry();
  entry.name = "vision";
  for (const auto& [name, most] : {std::pair{"num_patches", 8}, {"num_visual_tokens", 2}}) {
    Parts::Add(entry.limits).name = name;
    entry.limits.back()->most = most;
  }
  for (const auto& [name, bytes] : {std::pair{"pixels", 8 * 1176}, {"visual_0", 2 * 16}, {"visual_pool_0", 5 * 16}}) {
    Parts::Add(parts.program.ports).name = name;
    parts.program.ports.back()->bytes = bytes;
  }
  parts.program.text = std::make_unique<fb::TextModelT>();
  parts.program.text->vocab_size = 10;
  parts.program.text->vision = std::make_unique<fb::VisionModelT>();
  fb::VisionModelT& vision = *parts.program.text->vision;
  vision.patch_size = 14;
  vision.patch_frames = vision.merge_size = 2;
  vision.results = 1;
  vision.pool_rows = 5;
  vision.image_token_id = 9;
  vision.sizing.Set(fb::AreaSizingT());
  return vision;
}

TEST_F(Plan, RefusesVisionSettingsThatDoNotMatchTheTower) {
  Parts sound;
  AddTower(sound);
  EXPECT_EQ(Refusal(sound.Sealed()), "");
  ExpectEachRefused({
                        [](Parts& parts) { AddTower(parts).patch_size = 16; },
                        [](Parts& parts) { AddTower(parts).patch_size = INT32_MAX; },
                        [](Parts& parts) { AddTower(parts).patch_frames = 1; },
                        [](Parts& parts) { AddTower(parts).merge_size = 0; },
                        [](Parts& parts) { AddTower(parts).merge_size = 1; },
                        [](Parts& parts) { AddTower(parts).window_tokens = 4; },
                        [](Parts& parts) { AddTower(parts).table_side = 4; },
                        [](Parts& parts) { AddTower(parts).results = 0; },
                        [](Parts& parts) { AddTower(parts).results = INT32_MAX; },
                        [](Parts& parts) { AddTower(parts).pool_rows = 6; },
                        [](Parts& parts) { AddTower(parts).video_token_id = 10; },
                        [](Parts& parts) {
                          AddTower(parts);
                          parts.program.entries.pop_back();
                        },
                    },
                    "the vision settings do not match the tower");
}

}  // namespace
}  // namespace vlmc
