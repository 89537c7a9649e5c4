#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "support/json.h"

namespace vlmc {

// A set of the types of JSON Schema, as bits.
using TypeSet = uint32_t;
inline constexpr TypeSet kNullType = 1;
inline constexpr TypeSet kBooleanType = 2;
inline constexpr TypeSet kIntegerType = 4;
inline constexpr TypeSet kNumberType = 8 | kIntegerType;
inline constexpr TypeSet kStringType = 16;
inline constexpr TypeSet kArrayType = 32;
inline constexpr TypeSet kObjectType = 64;
inline constexpr TypeSet kAllTypes = 127;

Json TypeNames(TypeSet types);
// The types that a keyword constrains, or 0 if it is for all of them or none.
TypeSet TypesConstrainedBy(std::string_view keyword);

// An object that means what `schema` does, with its `$ref` and `allOf` merged in, `const` written as `enum`, and no
// annotations. Its keywords' values have the right types. Subschemas stay as they are; references start at `root`.
absl::StatusOr<Json> FlattenSchema(const Json& schema, const Json& root);

// The types that a flat schema's `type` and `enum` allow.
TypeSet AllowedTypes(const Json& flat);
// A keyword's value, or an empty one if it is absent.
const Json& ValueOf(const Json& flat, std::string_view keyword);
// Whether the array holds the value. The search counts towards the grammar's work.
bool Lists(const Json& array, const Json& value);
// What a flat schema without `patternProperties` asks of a property.
Json PropertySchema(const Json& flat, std::string_view name);
// A schema for the values that match both.
Json BothSchemas(const Json& first, const Json& second);

}  // namespace vlmc
