#include "runtime/grammar/flat_schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "runtime/grammar/work_limits.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr int kMaxChain = 64;  // Of `$ref` and `allOf`, with no property or item between them.

struct NamedType {
  std::string_view name;
  TypeSet types;
};

// "number" is before "integer", which it includes.
constexpr auto kTypes = std::to_array<NamedType>({{"null", kNullType},
                                                  {"boolean", kBooleanType},
                                                  {"number", kNumberType},
                                                  {"integer", kIntegerType},
                                                  {"string", kStringType},
                                                  {"array", kArrayType},
                                                  {"object", kObjectType}});

enum class Shape : uint8_t { kNumber, kCount, kString, kNames, kList, kSchema, kSchemaMap };
enum class Merging : uint8_t { kMustAgree, kLarger, kSmaller, kBoth, kUnion, kIntersection, kByProperty };

struct Keyword {
  std::string_view name;
  TypeSet constrains;
  Shape shape;
  Merging merging;
};

constexpr auto kKeywords = std::to_array<Keyword>({
    {"enum", 0, Shape::kList, Merging::kIntersection},
    {"anyOf", 0, Shape::kList, Merging::kMustAgree},
    {"oneOf", 0, Shape::kList, Merging::kMustAgree},
    {"minimum", kNumberType, Shape::kNumber, Merging::kLarger},
    {"maximum", kNumberType, Shape::kNumber, Merging::kSmaller},
    {"exclusiveMinimum", kNumberType, Shape::kNumber, Merging::kLarger},
    {"exclusiveMaximum", kNumberType, Shape::kNumber, Merging::kSmaller},
    {"multipleOf", kNumberType, Shape::kNumber, Merging::kMustAgree},
    {"minLength", kStringType, Shape::kCount, Merging::kLarger},
    {"maxLength", kStringType, Shape::kCount, Merging::kSmaller},
    {"pattern", kStringType, Shape::kString, Merging::kMustAgree},
    {"format", kStringType, Shape::kString, Merging::kMustAgree},
    {"minItems", kArrayType, Shape::kCount, Merging::kLarger},
    {"maxItems", kArrayType, Shape::kCount, Merging::kSmaller},
    {"prefixItems", kArrayType, Shape::kList, Merging::kMustAgree},
    {"items", kArrayType, Shape::kSchema, Merging::kBoth},
    {"minProperties", kObjectType, Shape::kCount, Merging::kLarger},
    {"maxProperties", kObjectType, Shape::kCount, Merging::kSmaller},
    {"required", kObjectType, Shape::kNames, Merging::kUnion},
    {"properties", kObjectType, Shape::kSchemaMap, Merging::kByProperty},
    {"patternProperties", kObjectType, Shape::kSchemaMap, Merging::kMustAgree},
    {"additionalProperties", kObjectType, Shape::kSchema, Merging::kBoth},
    {"propertyNames", kObjectType, Shape::kSchema, Merging::kBoth},
});

// No grammar can enforce these, or XGrammar does not. Any other keyword is an annotation, as the standard says.
constexpr auto kRefused = std::to_array<std::string_view>(
    {"not", "if", "contains", "uniqueItems", "dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef",
     "$recursiveRef", "unevaluatedItems", "unevaluatedProperties"});

const Keyword* FindKeyword(std::string_view name) {
  const auto* found = std::ranges::find(kKeywords, name, &Keyword::name);
  return found == kKeywords.end() ? nullptr : found;
}

bool IsWhole(const Json& value) { return value.is_number() && std::trunc(value.get<double>()) == value.get<double>(); }

TypeSet TypeOf(const Json& value) {
  if (value.is_number()) return IsWhole(value) ? kIntegerType : kNumberType & ~kIntegerType;
  return std::ranges::find(kTypes, value.type_name(), &NamedType::name)->types;
}

absl::StatusOr<TypeSet> ReadTypes(const Json& names) {
  TypeSet types = 0;
  for (const Json& name : names.is_array() ? names : Json::array({names})) {
    const auto* found = std::ranges::find(kTypes, name.is_string() ? name.get<std::string>() : "", &NamedType::name);
    if (found == kTypes.end()) return Invalid("`type` cannot be ", Excerpt(WriteJson(name)));
    types |= found->types;
  }
  return types;
}

TypeSet DeclaredTypes(const Json& flat) { return flat.contains("type") ? *ReadTypes(flat["type"]) : kAllTypes; }

absl::StatusOr<Json> ReadKeyword(const Keyword& keyword, const Json& value) {
  const auto unless = [&](bool fits, std::string_view wanted) -> absl::StatusOr<Json> {
    if (!fits) return Invalid("`", keyword.name, "` must be ", wanted, ", not ", Excerpt(WriteJson(value)));
    return value;
  };
  switch (keyword.shape) {
    case Shape::kNumber:
      return unless(value.is_number(), "a number");
    case Shape::kCount:
      if (!IsWhole(value) || value < 0) return unless(false, "a whole number from 0");
      return Json(static_cast<int32_t>(std::min<double>(value.get<double>(), std::numeric_limits<int32_t>::max())));
    case Shape::kString:
      return unless(value.is_string(), "a string");
    case Shape::kNames:
      return unless(value.is_array() && std::ranges::all_of(value, &Json::is_string), "an array of strings");
    case Shape::kList:
      return unless(value.is_array() && !value.empty(), "an array that is not empty");
    case Shape::kSchema:
      return unless(value.is_object() || value.is_boolean(), "a schema");
    case Shape::kSchemaMap:
      return unless(value.is_object(), "an object");
  }
  std::unreachable();
}

// The keywords of the schema itself that constrain a value.
absl::StatusOr<Json> OwnKeywords(const Json& schema) {
  const bool is_old_tuple = ValueOf(schema, "items").is_array();
  Json flat = Json::object();
  for (const auto& [written, value] : schema.items()) {
    if (std::ranges::contains(kRefused, written) && !(written == "uniqueItems" && value == false)) {
      return Invalid("`", written, "` cannot be enforced; leave it out");
    }
    std::string_view name = written;
    if (is_old_tuple && written == "items") name = "prefixItems";
    if (is_old_tuple && written == "additionalItems") name = "items";
    if (const Keyword* keyword = FindKeyword(name)) {
      ASSIGN_OR_RETURN(flat[name], ReadKeyword(*keyword, value));
    }
  }
  if (schema.contains("type")) {
    ASSIGN_OR_RETURN(const TypeSet types, ReadTypes(schema["type"]));
    flat["type"] = TypeNames(types);
  }
  return flat;
}

Json Intersection(const Json& first, const Json& second) {
  Json common = Json::array();
  for (const Json& value : first) {
    if (Lists(second, value)) common.push_back(value);
  }
  return common;
}

// Whether the first one's `items` or `additionalProperties` would cover less beside the second one's keywords.
bool ChangesMeaningBeside(const Json& first, const Json& second) {
  return (first.contains("items") && second.contains("prefixItems") &&
          ValueOf(first, "prefixItems") != second["prefixItems"]) ||
         (first.contains("additionalProperties") && second.contains("patternProperties") &&
          ValueOf(first, "patternProperties") != second["patternProperties"]);
}

absl::StatusOr<Json> Merge(const Json& first, const Json& second) {
  xgrammar::Spend(WriteJson(first).size());
  if (ChangesMeaningBeside(first, second) || ChangesMeaningBeside(second, first)) {
    return Invalid("`prefixItems` and `patternProperties` cannot be combined with another schema");
  }
  Json merged = first;
  for (const auto& [name, value] : second.items()) {
    Json& held = merged[name];
    if (held.is_null() || held == value) {
      held = value;
      continue;
    }
    if (name == "type") {
      held = TypeNames(DeclaredTypes(first) & DeclaredTypes(second));
      continue;
    }
    switch (FindKeyword(name)->merging) {
      case Merging::kMustAgree:
        return Invalid("two values of `", name, "` cannot be enforced together");
      case Merging::kLarger:
        held = std::max(held, value);
        break;
      case Merging::kSmaller:
        held = std::min(held, value);
        break;
      case Merging::kBoth:
        held = BothSchemas(held, value);
        break;
      case Merging::kUnion:
        held.insert(held.end(), value.begin(), value.end());
        break;
      case Merging::kIntersection:
        held = Intersection(held, value);
        break;
      case Merging::kByProperty:
        break;
    }
  }
  for (const Json* side : {&first, &second}) {
    for (const auto& [name, ignored] : ValueOf(*side, "properties").items()) {
      xgrammar::Spend(merged["properties"].size());
      merged["properties"][name] = BothSchemas(PropertySchema(first, name), PropertySchema(second, name));
    }
  }
  return merged;
}

absl::StatusOr<const Json*> Resolve(const Json& reference, const Json& root) {
  const std::string uri = reference.is_string() ? reference.get<std::string>() : "";
  if (uri == "#" || uri.starts_with("#/")) {
    const Json::json_pointer pointer(uri.substr(1));
    if (root.contains(pointer)) return &root[pointer];
  }
  return Invalid("`$ref` must point into this schema, as \"#/$defs/Name\" does; ", Excerpt(WriteJson(reference)),
                 " does not");
}

absl::StatusOr<Json> Flatten(const Json& schema, const Json& root, int chain) {
  if (schema == true) return Json::object();
  if (schema == false) return Json::object({{"type", Json::array()}});
  if (!schema.is_object()) return Invalid("a schema must be an object, not ", Excerpt(WriteJson(schema)));
  if (chain > kMaxChain) return Invalid("`$ref` and `allOf` form a loop, or a chain of more than ", kMaxChain);
  const std::string text = WriteJson(schema);
  xgrammar::Spend(text.size());
  const Json& id = ValueOf(schema, "$id");
  if (&schema != &root && id.is_string() && !id.get<std::string>().starts_with('#') && text.contains(R"("$ref":)")) {
    return Invalid("`$ref` is not supported under an inner `$id`");
  }

  ASSIGN_OR_RETURN(Json flat, OwnKeywords(schema));
  const auto add = [&](const Json& other) -> absl::Status {
    ASSIGN_OR_RETURN(const Json flat_other, Flatten(other, root, chain + 1));
    ASSIGN_OR_RETURN(flat, flat.empty() ? flat_other : Merge(flat, flat_other));
    return absl::OkStatus();
  };
  if (schema.contains("const")) RETURN_IF_ERROR(add({{"enum", Json::array({schema["const"]})}}));
  if (schema.contains("$ref")) {
    ASSIGN_OR_RETURN(const Json* target, Resolve(schema["$ref"], root));
    RETURN_IF_ERROR(add(*target));
  }
  if (schema.contains("allOf") && !schema["allOf"].is_array()) return Invalid("`allOf` must be an array");
  for (const Json& part : ValueOf(schema, "allOf")) RETURN_IF_ERROR(add(part));

  return flat;
}

}  // namespace

Json TypeNames(TypeSet types) {
  Json names = Json::array();
  for (const NamedType& type : kTypes) {
    if ((types & type.types) != type.types) continue;
    names.push_back(type.name);
    types &= ~type.types;
  }
  return names;
}

TypeSet TypesConstrainedBy(std::string_view keyword) {
  const Keyword* found = FindKeyword(keyword);
  return found == nullptr ? 0 : found->constrains;
}

absl::StatusOr<Json> FlattenSchema(const Json& schema, const Json& root) {
  ASSIGN_OR_RETURN(Json flat, Flatten(schema, root, 0));
  if (flat.contains("enum")) {
    const TypeSet types = DeclaredTypes(flat);
    std::erase_if(flat["enum"].get_ref<Json::array_t&>(), [&](const Json& value) { return !(TypeOf(value) & types); });
  }
  return flat;
}

TypeSet AllowedTypes(const Json& flat) {
  if (!flat.contains("enum")) return DeclaredTypes(flat);
  TypeSet types = 0;
  for (const Json& value : flat["enum"]) types |= TypeOf(value);
  return types;
}

const Json& ValueOf(const Json& flat, std::string_view keyword) {
  static const Json absent;
  const auto found = flat.find(keyword);
  return found == flat.end() ? absent : *found;
}

bool Lists(const Json& array, const Json& value) {
  xgrammar::Spend(array.size());
  return std::find(array.begin(), array.end(), value) != array.end();
}

Json PropertySchema(const Json& flat, std::string_view name) {
  const Json& properties = ValueOf(flat, "properties");
  return properties.contains(name) ? properties[name] : flat.value("additionalProperties", Json(true));
}

Json BothSchemas(const Json& first, const Json& second) {
  if (first == true || second == false || first == second) return second;
  if (second == true || first == false) return first;
  return {{"allOf", Json::array({first, second})}};
}

}  // namespace vlmc
