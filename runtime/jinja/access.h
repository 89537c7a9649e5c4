#pragma once

#include <string_view>

#include "runtime/jinja/value.h"

namespace vlmc::jinja {

// `object.name` prefers a method to a key, and `object[key]` a key to a method. What is missing is undefined.
Value GetAttribute(Context& context, const Value& object, std::string_view name);
Value GetItem(Context& context, const Value& object, const Value& key);
// A bound that is left out is none.
Value GetSlice(Context& context, const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace vlmc::jinja
