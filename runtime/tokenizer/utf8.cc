#include "runtime/tokenizer/utf8.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace vlmc::tokenization {
namespace {

// Well-formed sequences by first byte, from table 3-7 of the Unicode standard.
struct Sequence {
  size_t size;
  uint8_t second_min = 0x80;
  uint8_t second_max = 0xBF;
};

Sequence SequenceFor(uint8_t lead) {
  if (lead < 0xC2 || lead > 0xF4) return {.size = 0};
  if (lead < 0xE0) return {.size = 2};
  if (lead == 0xE0) return {.size = 3, .second_min = 0xA0};
  if (lead == 0xED) return {.size = 3, .second_max = 0x9F};
  if (lead < 0xF0) return {.size = 3};
  if (lead == 0xF0) return {.size = 4, .second_min = 0x90};
  if (lead == 0xF4) return {.size = 4, .second_max = 0x8F};
  return {.size = 4};
}

// `tokenizers` normalizes by Unicode 9, so it neither reorders nor composes characters that came later. These ranges
// hold all such characters up to Unicode 17, and no older one that takes part in normalization.
constexpr auto kAfterUnicode9 = std::to_array<std::pair<int32_t, int32_t>>(
    {{0x07FD, 0x07FD},   {0x0897, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},
     {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1AEB},   {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},
     {0x105C9, 0x105E4}, {0x10D24, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11382, 0x113D0},
     {0x1145E, 0x1145E}, {0x11839, 0x11A99}, {0x11D42, 0x1612F}, {0x16D63, 0x16FF1}, {0x1E08F, 0x1E6F5}});

bool IsAfterUnicode9(int32_t code) {
  const auto* range = std::ranges::lower_bound(kAfterUnicode9, code, {}, &std::pair<int32_t, int32_t>::second);
  return range != kAfterUnicode9.end() && range->first <= code;
}

// Characters below this are in form C already and never join the one before them.
constexpr int32_t kFirstCombiningMark = 0x300;

int CombiningClass(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc_map does the same, but its ordering of marks is quadratic.
void AppendComposed(std::string_view run, std::vector<int32_t>& codes, std::string& out) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  codes.clear();
  while (!run.empty()) {
    const Character character = FirstCharacter(run);
    run.remove_prefix(character.size);
    std::array<int32_t, 4> parts{};  // No canonical decomposition is longer.
    const auto count = utf8proc_decompose_char(character.code, parts.data(), parts.size(), kOptions, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  const auto is_mark = [](int32_t code) { return CombiningClass(code) != 0; };
  for (auto end = codes.begin(); end != codes.end();) {
    const auto marks = std::find_if(end, codes.end(), is_mark);
    end = std::find_if_not(marks, codes.end(), is_mark);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, CombiningClass);
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kOptions));
  for (const int32_t code : codes) AppendCharacter(code, out);
}

}  // namespace

Utf8Scan ScanUtf8(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size();) {
    const auto lead = static_cast<uint8_t>(bytes[offset]);
    if (lead < 0x80) {
      ++offset;
      continue;
    }
    const Sequence sequence = SequenceFor(lead);
    if (sequence.size == 0) return {offset, 1, false};
    for (size_t i = 1; i < sequence.size; ++i) {
      if (offset + i == bytes.size()) return {offset, i, true};
      const auto byte = static_cast<uint8_t>(bytes[offset + i]);
      const bool fits =
          i == 1 ? byte >= sequence.second_min && byte <= sequence.second_max : IsContinuationByte(bytes[offset + i]);
      if (!fits) return {offset, i, false};
    }
    offset += sequence.size;
  }
  return {bytes.size(), 0, false};
}

std::string ToNfc(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  std::vector<int32_t> codes;
  size_t copied = 0;
  size_t run_start = 0;  // Nothing from here on can affect the text before it.
  bool run_may_change = false;
  const auto end_run = [&](size_t end) {
    if (!std::exchange(run_may_change, false)) return;
    out.append(text.substr(copied, run_start - copied));
    AppendComposed(text.substr(run_start, end - run_start), codes, out);
    copied = end;
  };
  for (size_t offset = 0; offset < text.size();) {
    const Character character = FirstCharacter(text.substr(offset));
    if (character.code < kFirstCombiningMark) {
      end_run(offset);
      run_start = offset;
    } else if (IsAfterUnicode9(character.code)) {
      end_run(offset);
      run_start = offset + character.size;
    } else {
      run_may_change = true;
    }
    offset += character.size;
  }
  end_run(text.size());
  out.append(text.substr(copied));
  return out;
}

}  // namespace vlmc::tokenization
