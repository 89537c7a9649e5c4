#include <atomic>
#include <filesystem>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "support/file.h"
#include "support/json.h"
#include "support/parallel.h"
#include "support/status.h"
#include "tests/folder.h"

namespace vlmc {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string Outcome(std::string_view text, const JsonLimits& limits = {}) {
  const absl::StatusOr<Json> value = ParseJson(text, limits);
  return value.ok() ? WriteJson(*value) : std::string(value.status().message());
}

TEST(Json, KeepsValuesAndTheOrderOfKeys) {
  const std::string text = R"({"z":[null,true,-1,18446744073709551615,0.5,"é"],"a":{"z":{},"":[]}})";
  EXPECT_EQ(Outcome(text), text);
  EXPECT_EQ(Outcome("\xEF\xBB\xBF 7\r\n"), "7");
  EXPECT_EQ(Outcome(R"({"b": 1, "a": 2, "b": [3]})"), R"({"b":[3],"a":2})");
  EXPECT_EQ(WriteJson("a\xFF"), "\"a\uFFFD\"");
}

TEST(Json, SaysWhereTheSyntaxFailsInAShortMessage) {
  EXPECT_THAT(Outcome("{\n\"a\": 1,}"), StartsWith("not valid JSON: parse error at line 2, column 8: "));
  for (const char* text : {"", "1 2", "[1e999]", "\"\xFF\""}) EXPECT_THAT(Outcome(text), StartsWith("not valid JSON"));
  EXPECT_LT(Outcome('"' + std::string(10000, 'a')).size(), 250);
}

TEST(Json, ReadsLongStringsLikeShortOnes) {
  for (const char* tail : {"", R"(\\)", R"(\")", R"(\\\")", "é"}) {
    const std::string quoted = absl::StrCat("\"", std::string(5000, 'a'), tail, "\"");
    const std::string text = absl::StrCat(R"({"\"":["\\",)", quoted, R"(,""],)", quoted, R"(:"b","c":)", quoted, "}");
    EXPECT_EQ(Outcome(text), text);
  }
  const std::string open = '"' + std::string(5000, 'a');
  EXPECT_THAT(Outcome(open + "\",}"), StartsWith("not valid JSON: parse error at line 1, column 5003: "));
  for (const char* tail : {"\n\"", "\xFF\""}) EXPECT_THAT(Outcome(open + tail), StartsWith("not valid JSON"));
}

TEST(Json, AcceptsEachLimitAndNoMore) {
  const std::string text = R"({"a":[[]],"b":0})";
  EXPECT_EQ(Outcome(text, {.depth = 3, .object_keys = 2, .parts = 5}), text);
  EXPECT_EQ(Outcome(text, {.depth = 2}), "nested deeper than 2 levels");
  EXPECT_EQ(Outcome(text, {.object_keys = 1}), "has an object of over 1 keys");
  EXPECT_EQ(Outcome(text, {.parts = 4}), "has over 4 keys, objects and arrays");
  EXPECT_EQ(Outcome(std::string(100000, '[')), "nested deeper than 128 levels");
}

TEST(File, AppearsWholeOrLeavesTheEarlierOne) {
  const Folder folder;
  const std::filesystem::path path = folder.path() / "new/file";
  ASSERT_TRUE(WriteFile(path, "earlier").ok());
  for (const bool commit : {false, true}) {
    auto file = AtomicFile::Create(path).value();
    ASSERT_TRUE(file->WriteAt(2, AsBytes("ter")).ok() && file->WriteAt(0, AsBytes("la")).ok());
    EXPECT_EQ(ReadFile(path).value(), "earlier");
    ASSERT_TRUE(!commit || file->Commit().ok());
    file.reset();
    EXPECT_EQ(ReadFile(path).value(), commit ? "later" : "earlier");
    EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(path.parent_path())), 1);
  }
}

TEST(File, RefusesFoldersAndEndlessInput) {
  const Folder folder;
  EXPECT_THAT(ReadFile(folder.path()).status().message(), HasSubstr("cannot read: Is a directory"));
  EXPECT_THAT(MappedFile::Open(folder.path()).status().message(), HasSubstr("expected a file"));
  for (const std::filesystem::path& path : {folder.path(), folder.path() / "new/"}) {
    EXPECT_THAT(AtomicFile::Create(path).status().message(), HasSubstr("name a file to write"));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  EXPECT_EQ(ReadFile("/dev/zero").status().message(), "/dev/zero: is larger than the limit of 256.0 MiB");
}

TEST(File, MapsAndCopiesRanges) {
  const Folder folder;
  folder.Write("empty", "");
  folder.Write("text", "abcdef");
  EXPECT_TRUE(MappedFile::Open(folder.path() / "empty").value()->bytes().empty());
  const auto file = MappedFile::Open(folder.path() / "text").value();
  EXPECT_EQ(AsText(file->bytes()), "abcdef");
  std::vector<std::byte> copy(3);
  ASSERT_TRUE(file->ReadAt(3, copy).ok());
  EXPECT_EQ(AsText(copy), "def");
  EXPECT_TRUE(absl::IsDataLoss(file->ReadAt(4, copy)));
}

TEST(ParallelFor, RunsEachIndexOnceAndReturnsTheLowestFailure) {
  std::vector<std::atomic<int>> runs(1000);
  const absl::Status status = ParallelFor(runs.size(), 4, [&](size_t index, int worker) {
    ++runs[index];
    return index < 500 && worker < 4 ? absl::OkStatus() : Invalid(index);
  });
  EXPECT_EQ(status.message(), "500");
  // Each worker stops at its first failure.
  for (size_t index = 0; index <= 500; ++index) EXPECT_EQ(runs[index], 1);
  for (size_t index = 504; index < runs.size(); ++index) EXPECT_EQ(runs[index], 0);
  EXPECT_TRUE(ParallelFor(0, 4, [](size_t, int) { return Invalid("ran"); }).ok());
}

}  // namespace
}  // namespace vlmc
