#include "compiler/checkpoint/safetensors.h"

#include "absl/strings/str_cat.h"
#include "support/status.h"
#include "tests/checkpoint/fixtures.h"

namespace vlmc::checkpoint {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using namespace std::string_view_literals;

constexpr std::string_view kIndex = "model.safetensors.index.json";

// Reads the F16 vector "a" of two values.
absl::StatusOr<Weight> ReadVector(std::string_view file) {
  const Folder folder;
  folder.Write("model.safetensors", file);
  ASSIGN_OR_RETURN(const auto checkpoint, OpenStored(folder.path(), Config()));
  return checkpoint->Floats("a", {2}, Role::kGain);
}

std::string WithEntry(std::string_view entry) { return Framed(absl::StrCat(R"({"a":)", entry, "}"), "\1\2\3\4"); }

TEST(Safetensors, ReadsUnalignedData) {
  constexpr std::string_view kFile =
      "\x36\0\0\0\0\0\0\0"
      R"({"a":{"dtype":"F16","shape":[2],"data_offsets":[1,5]}})"
      "\xFF\x00\x38\x00\xC0"sv;
  EXPECT_THAT(AllRows<uint16_t>(ReadVector(kFile).value()), ElementsAre(0x3800, 0xC000));
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string file = Safetensors({{"a", Halves({2})}});
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_THAT(ErrorOf(ReadVector(file.substr(0, size))), HasSubstr("model.safetensors: is truncated")) << size;
  }
}

TEST(Safetensors, RefusesDamagedFiles) {
  constexpr std::string_view kBadEntry = "the header gives a no valid dtype, shape and data_offsets";
  for (const auto& [file, message] : std::vector<std::pair<std::string, std::string_view>>{
           {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"},
           {"<!DOCTYPE html><html>", "is not a safetensors file"},
           {std::string(16, '\xFF'), "is not a safetensors file"},
           {Framed("{", ""), "its header is not a JSON object"},
           {Framed(std::string(100000, '['), ""), "its header is not a JSON object"},
           {WithEntry("7"), kBadEntry},
           {WithEntry(R"({"dtype":2,"shape":[2],"data_offsets":[0,4]})"), kBadEntry},
           {WithEntry(R"({"dtype":"F16","shape":[-2],"data_offsets":[0,4]})"), kBadEntry},
           {WithEntry(R"({"dtype":"F16","shape":[2],"data_offsets":[4,0]})"), kBadEntry},
           {WithEntry(R"({"dtype":"F16","shape":[2],"data_offsets":[0]})"), kBadEntry},
           {WithEntry(R"({"dtype":"F16","shape":[2],"data_offsets":[0,18446744073709551615]})"), kBadEntry},
           {WithEntry(R"({"dtype":"F16","shape":[2],"data_offsets":[0,2]})"),
            "a takes 2 bytes, which does not fit F16 [2]"},
           {WithEntry(R"({"dtype":"F16","shape":[4611686018427387904,4],"data_offsets":[0,0]})"),
            "a is [4611686018427387904, 4], but config.json implies [2]"},
           {WithEntry(R"({"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]})"),
            "a has type F8_E4M3, but BF16 or F16 or F32 is expected"},
       }) {
    EXPECT_THAT(ErrorOf(ReadVector(file)), HasSubstr(std::string(message)));
  }
}

TEST(Shards, FollowsTheIndexThroughTheLinksOfAHubCache) {
  const Folder cache;
  cache.Write("blobs/1", Safetensors({{"a", Halves({2})}}));
  cache.Write("blobs/2", Safetensors({{"b", Halves({3})}}));
  cache.Write("blobs/3", R"({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}})");
  cache.Write("snapshots/main/consolidated.safetensors", Safetensors({{"other", Halves({1})}}));
  const std::filesystem::path snapshot = cache.path() / "snapshots/main";
  std::filesystem::create_symlink("../../blobs/1", snapshot / "one.safetensors");
  std::filesystem::create_symlink("../../blobs/2", snapshot / "two.safetensors");
  std::filesystem::create_symlink("../../blobs/3", snapshot / kIndex);
  EXPECT_THAT(ReadShards(snapshot).value(), ElementsAre(testing::Key("a"), testing::Key("b")));

  cache.Remove("blobs/2");
  EXPECT_THAT(ErrorOf(ReadShards(snapshot)), HasSubstr("two.safetensors: cannot open"));
}

TEST(Shards, RefusesAnIndexThatDoesNotFit) {
  const Folder folder;
  folder.Write("one.safetensors", Safetensors({{"a", Halves({2})}}));
  for (const auto& [index, message] : std::vector<std::pair<std::string, std::string>>{
           {R"({"weight_map": {"b": "two.safetensors"}})", "two.safetensors: is missing, but model.safetensors.index"},
           {R"({"weight_map": {"b": "one.safetensors"}})", "one.safetensors: lacks b"},
           {R"({"weight_map": {"a": "x/../../one.safetensors"}})", "expected the name of a file in that folder for a"},
           {R"({"weight_map": {"a": 1}})", "expected the name of a file in that folder for a"},
           {R"({"weight_map": )", "expected a JSON object with a weight_map"},
       }) {
    folder.Write(kIndex, index);
    EXPECT_THAT(ErrorOf(ReadShards(folder.path())), HasSubstr(message));
  }
}

TEST(Shards, SaysWhatAFolderHoldsInstead) {
  for (const auto& [file, message] : std::vector<std::pair<std::string, std::string>>{
           {"pytorch_model.bin", "only pytorch_model.bin; PyTorch pickles are not read"},
           {"model-q4.gguf", "only model-q4.gguf; GGUF is not read"},
           {"model-00001-of-00002.safetensors", "add the index if that is a shard"},
           {"README.md", "has no model.safetensors or model.safetensors.index.json; download the weights"},
       }) {
    const Folder folder;
    folder.Write(file, "");
    EXPECT_THAT(ErrorOf(ReadShards(folder.path())), HasSubstr(message));
  }
}

}  // namespace
}  // namespace vlmc::checkpoint
