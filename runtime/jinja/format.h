#pragma once

#include <string_view>

#include "runtime/jinja/value.h"

namespace vlmc::jinja {

// Python's `pattern % values`.
Value FormatPercent(Context& context, std::string_view pattern, const Value& values);

// Python's `pattern.format(...)`, for fields such as {}, {0}, {name!r}, {:03d} and {:.2f}.
Value FormatBraces(Context& context, std::string_view pattern, const List& positional, const Dict& keywords);

}  // namespace vlmc::jinja
