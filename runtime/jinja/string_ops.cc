#include "runtime/jinja/string_ops.h"

#include <algorithm>
#include <cstring>

#include "runtime/jinja/text.h"

namespace vlmc::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool StartsWord(Case wanted, char32_t previous) {
  if (wanted == Case::kTitleMethod) return !IsUpper(previous) && !IsLower(previous);
  return IsSpace(previous) || std::u32string_view(U"-({[<").find(previous) != kNotFound;
}

}  // namespace

size_t Find(Context& context, std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  // Unlike string_view::find, memmem takes linear time on any input.
  const auto* found = static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
  context.Scan(found == nullptr ? text.size() : found - text.data() + part.size());
  return found == nullptr ? kNotFound : found - text.data();
}

size_t FindLast(Context& context, std::string_view text, std::string_view part) {
  for (size_t end = text.size() + 1; end-- > part.size();) {
    context.Step(1 + part.size() / kBytesPerStep);
    if (text.substr(0, end).ends_with(part)) return end - part.size();
  }
  return kNotFound;
}

String Strip(Context& context, const String& string, const Value& characters, Side side) {
  const auto strips = [&](char32_t code) {
    context.Step();
    return characters.Is<None>() ? IsSpace(code) : Find(context, characters.Text(), Encode(code)) != kNotFound;
  };
  std::string_view text = string.text;
  if (side != Side::kRight) text = StripLeft(text, strips);
  if (side != Side::kLeft) text = StripRight(text, strips);
  return string.Part(text);
}

String ChangeCase(Context& context, const String& string, Case wanted) {
  context.Step(string.text.size());
  const bool is_title = wanted == Case::kTitleMethod || wanted == Case::kTitleFilter;
  bool upper = wanted != Case::kLower;
  TextBuilder out(context);
  for (std::string_view rest = string.text; !rest.empty();) {
    const Character character = TakeFirst(rest);
    out.Append(upper ? ToUpper(character) : ToLower(character));
    upper = wanted == Case::kUpper || (is_title && StartsWord(wanted, character.code));
  }
  return {.text = out.Finish().text, .safe = string.safe};
}

String Replace(Context& context, std::string_view text, std::string_view from, std::string_view to, int64_t count) {
  TextBuilder out(context);
  for (int64_t done = 0; done != count; ++done) {
    context.Step();
    // An empty `from` matches before and after each character.
    if (from.empty() && done > 0) {
      if (text.empty()) break;
      out.Append(TakeFirst(text).bytes);
    }
    const size_t at = Find(context, text, from);
    if (at == kNotFound) break;
    out.Append(text.substr(0, at));
    out.Append(to);
    text.remove_prefix(at + from.size());
  }
  out.Append(text);
  return out.Finish();
}

List SplitLines(Context& context, std::string_view text, bool keep_ends) {
  context.Step(text.size());
  ListBuilder lines(context);
  while (!text.empty()) {
    std::string_view rest = StripLeft(text, [](char32_t code) { return !IsLineBreak(code); });
    const size_t content = text.size() - rest.size();
    if (rest.starts_with("\r\n")) rest.remove_prefix(1);
    if (!rest.empty()) TakeFirst(rest);
    lines.Append(String{text.substr(0, keep_ends ? text.size() - rest.size() : content)});
    text = rest;
  }
  return lines.Finish();
}

String EscapeHtml(Context& context, const String& string) {
  if (string.safe) return string;
  constexpr std::pair<std::string_view, std::string_view> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  std::string_view text = string.text;
  for (const auto& [character, entity] : kEntities) text = Replace(context, text, character, entity, -1).text;
  return {.text = text, .safe = true};
}

}  // namespace vlmc::jinja
