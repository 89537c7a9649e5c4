#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tests/tokenizer/fixtures.h"

namespace vlmc {
namespace {

using Ids = std::vector<int32_t>;

Ids Encode(const std::unique_ptr<Tokenizer>& tokenizer, std::string_view text) {
  return tokenizer->Encode(text, /*add_special_tokens=*/false).value();
}

TEST(Encode, MergesByRankThenFromTheLeft) {
  const auto tokenizer = Load(kByteLevel);
  EXPECT_EQ(Encode(tokenizer, "abc"), (Ids{0, 4}));
  EXPECT_EQ(Encode(tokenizer, "aaa ab"), (Ids{6, 0, 3, 5}));
  EXPECT_EQ(Encode(tokenizer, ""), Ids{});
}

TEST(Encode, IgnoreMergesTakesOnlyWholeWords) {
  const auto tokenizer = Load(kByteLevel, {{"model.ignore_merges", "true"}});
  EXPECT_EQ(Encode(tokenizer, "abc abc"), (Ids{7, 3, 0, 4}));
}

TEST(Encode, ComposesBeforeSplitting) {
  EXPECT_EQ(Encode(Load(kByteLevel, {{"normalizer", R"({"type": "NFC"})"}}), "e\u0301"), (Ids{8, 9}));
}

TEST(Encode, FallsBackToBytesAndThenToOneUnknownToken) {
  EXPECT_EQ(Encode(Load(kSentencePiece), "é xyz a"), (Ids{4, 2, 3, 4, 0, 6}));
}

TEST(Encode, PrependsAMetaspaceOnlyAtTheStart) { EXPECT_EQ(Encode(Load(kSentencePiece), "a<s>a"), (Ids{6, 1, 5})); }

TEST(Encode, AppliesTheTemplateOnRequest) {
  const auto tokenizer = Load(kByteLevel, {{"post_processor", R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "open"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "close"}}],
      "special_tokens": {"open": {"ids": [13]}, "close": {"ids": [14, 13]}}})"}});
  EXPECT_EQ(tokenizer->Encode("a", /*add_special_tokens=*/true).value(), (Ids{13, 0, 14, 13}));
  EXPECT_EQ(Encode(tokenizer, "a"), Ids{0});
}

TEST(Encode, HonoursTheFlagsOfAddedTokens) {
  const auto tokenizer = Load(kByteLevel, {{"added_tokens", R"([{"content": "<l>", "lstrip": true},
      {"content": "<r>", "rstrip": true}, {"content": "cc", "single_word": true}])"}});
  EXPECT_EQ(Encode(tokenizer, "a  <l> a <r>  a"), (Ids{0, 13, 3, 0, 3, 14, 0}));
  EXPECT_EQ(Encode(tokenizer, "cc cca"), (Ids{15, 3, 2, 2, 0}));
}

TEST(Encode, NeitherTruncatesNorPads) {
  const auto tokenizer =
      Load(kByteLevel, {{"truncation", R"({"max_length": 2})"}, {"padding", R"({"strategy": {"Fixed": 8}})"}});
  EXPECT_EQ(Encode(tokenizer, "ccc"), (Ids{2, 2, 2}));
}

TEST(Encode, HandlesLongRuns) {
  constexpr size_t kLength = 1 << 18;
  const auto tokenizer = Load(kByteLevel);
  EXPECT_TRUE(Encode(tokenizer, std::string(kLength, 'a')) == Ids(kLength / 2, 6));
  EXPECT_TRUE(Encode(tokenizer, std::string(kLength, ' ')) == Ids(kLength, 3));
}

TEST(Encode, RefusesInvalidUtf8) {
  const auto tokenizer = Load(kByteLevel);
  for (const char* text :
       {"ab\x80", "ab\xC3", "ab\xC0\xAF", "ab\xE0\x80\x80", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80"}) {
    EXPECT_EQ(tokenizer->Encode(text, false).status().message(), "the text is not valid UTF-8 at byte 2");
  }
}

TEST(Encode, RefusesOversizedText) {
  EXPECT_EQ(Load(kByteLevel)->Encode(std::string(65 << 20, 'a'), false).status().message(),
            "the text has 65.0 MiB, but the limit is 64.0 MiB");
}

TEST(Encode, RunsOnSeveralThreadsAtOnce) {
  const auto tokenizer = Load(kByteLevel);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 500; ++i) ASSERT_EQ(Encode(tokenizer, "aaa <s>ab é"), (Ids{6, 0, 3, 13, 5, 3, 8, 9}));
    });
  }
}

TEST(Vocabulary, LooksTokensUp) {
  const auto tokenizer = Load(kByteLevel);
  EXPECT_EQ(tokenizer->size(), 15);
  EXPECT_EQ(tokenizer->TokenId("Ġ"), 3);
  EXPECT_EQ(tokenizer->TokenId("<tool>"), 14);
  EXPECT_EQ(tokenizer->TokenId("cc"), std::nullopt);
  EXPECT_EQ(tokenizer->TokenBytes(8), "\xC3");
  EXPECT_EQ(tokenizer->TokenBytes(13), "<s>");
  EXPECT_TRUE(tokenizer->IsSpecial(13));
  EXPECT_FALSE(tokenizer->IsSpecial(14));
  for (const int32_t undefined : {-1, 15}) {
    EXPECT_EQ(tokenizer->TokenBytes(undefined), "");
    EXPECT_FALSE(tokenizer->IsSpecial(undefined));
  }
}

}  // namespace
}  // namespace vlmc
