#include <vector>

#include "gtest/gtest.h"
#include "tests/tokenizer/fixtures.h"

namespace vlmc {
namespace {

using Pieces = std::vector<std::string>;

struct Options {
  bool skip_special_tokens = true;
  bool starts_text = true;
};

// What each Push returns, and then what Flush does.
Pieces Stream(const Members& file, const std::vector<int32_t>& ids, Options options = {}) {
  const auto tokenizer = Load(file);
  StreamDecoder decoder(*tokenizer, options.skip_special_tokens, options.starts_text);
  Pieces pieces(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) pieces[i] = decoder.Push(ids[i]);
  pieces.push_back(decoder.Flush());
  return pieces;
}

TEST(StreamDecoder, HoldsACharacterUntilItIsWhole) {
  EXPECT_EQ(Stream(kByteLevel, {3, 10, 11, 12, 0}), (Pieces{" ", "", "", "€", "a", ""}));
}

TEST(StreamDecoder, ReplacesBrokenCharactersAsSoonAsTheyAreKnown) {
  EXPECT_EQ(Stream(kByteLevel, {9, 10, 11, 0, 8}), (Pieces{"\uFFFD", "", "", "\uFFFDa", "", "\uFFFD"}));
}

TEST(StreamDecoder, SkipsSpecialAndUndefinedIds) {
  EXPECT_EQ(Stream(kByteLevel, {8, 13, 99, -1, 9, 14}), (Pieces{"", "", "", "", "é", "<tool>", ""}));
  EXPECT_EQ(Stream(kByteLevel, {13}, {.skip_special_tokens = false}), (Pieces{"<s>", ""}));
}

TEST(StreamDecoder, StripsOneSpaceAtTheStartOfAText) {
  EXPECT_EQ(Stream(kSentencePiece, {1, 6, 6}), (Pieces{"", "a", " a", ""}));
  EXPECT_EQ(Stream(kSentencePiece, {4, 6}), (Pieces{"", " a", ""}));
  EXPECT_EQ(Stream(kSentencePiece, {6}, {.starts_text = false}), (Pieces{" a", ""}));
}

TEST(StreamDecoder, DecodesARunOfFallbackBytesAsAWhole) {
  EXPECT_EQ(Stream(kSentencePiece, {2, 3, 5}), (Pieces{"", "", "éa", ""}));
  EXPECT_EQ(Stream(kSentencePiece, {2, 3, 2}), (Pieces{"", "", "", "\uFFFD\uFFFD\uFFFD"}));
}

}  // namespace
}  // namespace vlmc
