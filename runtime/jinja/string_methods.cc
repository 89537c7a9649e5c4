// The methods of Python's `str`.
#include "runtime/jinja/access.h"
#include "runtime/jinja/builtins.h"
#include "runtime/jinja/format.h"
#include "runtime/jinja/string_ops.h"
#include "runtime/jinja/text.h"

namespace vlmc::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

const String& Self(Call& call) { return *call.self.If<String>(); }

template <Side kSide>
size_t FindFrom(Context& context, std::string_view text, std::string_view part) {
  return kSide == Side::kLeft ? Find(context, text, part) : FindLast(context, text, part);
}

template <Side kSide>
bool HasAffix(Context& context, std::string_view text, std::string_view affix) {
  context.Step(1 + affix.size() / kBytesPerStep);
  return kSide == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

// Binds the arguments (part, start, end), and returns the part and the text between the bounds.
std::pair<Value, std::string_view> BindWithin(Call& call) {
  const auto [part, start, end] = call.Bind({{"sub"}, {"start", None{}}, {"end", None{}}});
  if (start.Is<None>() && end.Is<None>()) return {part, Self(call).text};
  return {part, GetSlice(call.context, call.self, start, end, None{}).Text()};
}

std::string_view Separator(const Value& separator) {
  if (separator.Text().empty()) Fail("the separator is empty");
  return separator.Text();
}

template <Case kCase>
Value InCase(Call& call) {
  return ChangeCase(call.context, Self(call), kCase);
}

template <Side kSide>
Value StripMethod(Call& call) {
  return Strip(call.context, Self(call), call.Bind({{"chars", None{}}})[0], kSide);
}

template <Side kSide>
Value HasAnyAffix(Call& call) {
  const auto [affixes, text] = BindWithin(call);
  if (!affixes.Is<List>()) return HasAffix<kSide>(call.context, text, affixes.Text());
  for (const Value affix : *affixes.If<List>()) {
    if (HasAffix<kSide>(call.context, text, affix.Text())) return true;
  }
  return false;
}

template <Side kSide>
Value RemoveAffix(Call& call) {
  const std::string_view affix = call.Bind({{"affix"}})[0].Text();
  const std::string_view text = Self(call).text;
  if (!HasAffix<kSide>(call.context, text, affix)) return call.self;
  return Self(call).Part(text.substr(kSide == Side::kLeft ? affix.size() : 0, text.size() - affix.size()));
}

template <Side kSide>
Value Position(Call& call) {
  const auto [part, text] = BindWithin(call);
  const size_t at = FindFrom<kSide>(call.context, text, part.Text());
  if (at == kNotFound) return int64_t{-1};
  const std::string_view whole = Self(call).text;
  return Count(Length(call.context, String{whole.substr(0, text.data() - whole.data() + at)}));
}

Value Index(Call& call) {
  const Value position = Position<Side::kLeft>(call);
  if (position.Integer() < 0) Fail("the substring is not found");
  return position;
}

Value CountParts(Call& call) {
  auto [value, text] = BindWithin(call);
  const std::string_view part = value.Text();
  if (part.empty()) return Count(Length(call.context, String{text}) + 1);
  size_t count = 0;
  for (size_t at = Find(call.context, text, part); at != kNotFound; at = Find(call.context, text, part)) {
    call.context.Step();
    text.remove_prefix(at + part.size());
    ++count;
  }
  return Count(count);
}

template <Side kSide>
void SplitAtSpace(Call& call, int64_t limit, ListBuilder& parts) {
  const auto strip = [](std::string_view text, auto strips) {
    return kSide == Side::kLeft ? StripLeft(text, strips) : StripRight(text, strips);
  };
  call.context.Step(Self(call).text.size());
  std::string_view text = strip(Self(call).text, IsSpace);
  for (int64_t done = 0; done != limit && !text.empty(); ++done) {
    const std::string_view rest = strip(text, [](char32_t code) { return !IsSpace(code); });
    parts.Append(Self(call).Part(text.substr(kSide == Side::kLeft ? 0 : rest.size(), text.size() - rest.size())));
    text = strip(rest, IsSpace);
  }
  if (!text.empty()) parts.Append(Self(call).Part(text));
}

template <Side kSide>
void SplitAt(Call& call, std::string_view separator, int64_t limit, ListBuilder& parts) {
  std::string_view text = Self(call).text;
  for (int64_t done = 0; done != limit; ++done) {
    const size_t at = FindFrom<kSide>(call.context, text, separator);
    if (at == kNotFound) break;
    const std::string_view before = text.substr(0, at);
    const std::string_view after = text.substr(at + separator.size());
    parts.Append(Self(call).Part(kSide == Side::kLeft ? before : after));
    text = kSide == Side::kLeft ? after : before;
  }
  parts.Append(Self(call).Part(text));
}

template <Side kSide>
Value Split(Call& call) {
  const auto [separator, limit] = call.Bind({{"sep", None{}}, {"maxsplit", int64_t{-1}}});
  ListBuilder parts(call.context);
  if (separator.Is<None>()) {
    SplitAtSpace<kSide>(call, limit.Integer(), parts);
  } else {
    SplitAt<kSide>(call, Separator(separator), limit.Integer(), parts);
  }
  return kSide == Side::kLeft ? parts.Finish() : parts.Finish().Reversed();
}

template <Side kSide>
Value Partition(Call& call) {
  const auto [separator] = call.Bind({{"sep"}});
  const std::string_view text = Self(call).text;
  const size_t at = FindFrom<kSide>(call.context, text, Separator(separator));
  if (at == kNotFound) {
    const List whole = MakeTuple(call.context, {call.self, String{""}, String{""}});
    return kSide == Side::kLeft ? whole : whole.Reversed();
  }
  return MakeTuple(call.context,
                   {String{text.substr(0, at)}, separator, String{text.substr(at + separator.Text().size())}});
}

Value SplitLinesMethod(Call& call) {
  return SplitLines(call.context, Self(call).text, call.Bind({{"keepends", false}})[0].IsTrue());
}

Value ReplaceMethod(Call& call) {
  const auto [from, to, count] = call.Bind({{"old"}, {"new"}, {"count", int64_t{-1}}});
  return Replace(call.context, Self(call).text, from.Text(), to.Text(), count.Integer());
}

Value Join(Call& call) {
  const List items = Iterate(call.context, call.Bind({{"iterable"}})[0]);
  call.context.Step(items.size);
  TextBuilder out(call.context);
  for (size_t i = 0; i < items.size; ++i) {
    if (i > 0) out.Append(Self(call).text);
    out.Append(items[i].Text());
  }
  return out.Finish();
}

Value Format(Call& call) {
  const auto [positional, keywords] = call.TakeArguments();
  return FormatBraces(call.context, Self(call).text, MakeList(call.context, positional),
                      KeywordsAsDict(call.context, keywords));
}

using CharacterClass = bool (*)(char32_t);

// Whether some character's membership of the class is `wanted`.
bool HasCharacter(Call& call, CharacterClass is_member, bool wanted) {
  const auto differs = [&](char32_t code) {
    call.context.Step();
    return is_member(code) != wanted;
  };
  return !StripLeft(Self(call).text, differs).empty();
}

template <CharacterClass kClass>
Value ConsistsOf(Call& call) {
  return call.self.IsTrue() && !HasCharacter(call, kClass, false);
}

template <CharacterClass kCase, CharacterClass kOtherCase>
Value IsInCase(Call& call) {
  return HasCharacter(call, kCase, true) && !HasCharacter(call, kOtherCase, true);
}

bool IsLetterOrDigit(char32_t code) { return IsLetter(code) || IsDigit(code); }

constexpr NamedBuiltin kStringMethods[] = {
    {"capitalize", InCase<Case::kCapitalized>},
    {"count", CountParts},
    {"endswith", HasAnyAffix<Side::kRight>},
    {"find", Position<Side::kLeft>},
    {"format", Format},
    {"index", Index},
    {"isalnum", ConsistsOf<IsLetterOrDigit>},
    {"isalpha", ConsistsOf<IsLetter>},
    {"isdigit", ConsistsOf<IsDigit>},
    {"islower", IsInCase<IsLower, IsUpper>},
    {"isspace", ConsistsOf<IsSpace>},
    {"isupper", IsInCase<IsUpper, IsLower>},
    {"join", Join},
    {"lower", InCase<Case::kLower>},
    {"lstrip", StripMethod<Side::kLeft>},
    {"partition", Partition<Side::kLeft>},
    {"removeprefix", RemoveAffix<Side::kLeft>},
    {"removesuffix", RemoveAffix<Side::kRight>},
    {"replace", ReplaceMethod},
    {"rfind", Position<Side::kRight>},
    {"rpartition", Partition<Side::kRight>},
    {"rsplit", Split<Side::kRight>},
    {"rstrip", StripMethod<Side::kRight>},
    {"split", Split<Side::kLeft>},
    {"splitlines", SplitLinesMethod},
    {"startswith", HasAnyAffix<Side::kLeft>},
    {"strip", StripMethod<Side::kBoth>},
    {"title", InCase<Case::kTitleMethod>},
    {"upper", InCase<Case::kUpper>},
};

}  // namespace

BuiltinTable StringMethods() { return kStringMethods; }

}  // namespace vlmc::jinja
