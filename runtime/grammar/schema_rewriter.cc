#include "runtime/grammar/schema_rewriter.h"

#include <algorithm>
#include <array>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "runtime/grammar/flat_schema.h"
#include "runtime/grammar/regex_rewriter.h"
#include "runtime/grammar/work_limits.h"
#include "support/status.h"

namespace vlmc {
namespace {

// Of all distinct subschemas, each with what is nested in it. Merging recursive schemas need not end otherwise.
constexpr size_t kMaxExpandedBytes = 16 << 20;
constexpr size_t kMaxPlainNameBytes = 256;
constexpr size_t kMaxPathBytes = 200;

constexpr auto kXGrammarFormats =
    std::to_array<std::string_view>({"duration", "email", "hostname", "ipv6", "uuid", "uri", "uri-reference",
                                     "uri-template", "json-pointer", "relative-json-pointer"});

// XGrammar's own patterns for these allow 31 February, a 61st second and 127.0.0.01. Empty for any other format.
std::string PatternOfFormat(std::string_view format) {
  const std::string leap = "(0[48]|[2468][048]|[13579][26])";
  std::string date = R"(((\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000)-)"
                     R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
                     leap + "|" + leap + "00)-02-29)";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  std::string time = minute + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + minute + ")";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return date + "T" + time;
  return format == "ipv4" ? "(" + byte + R"(\.){3})" + byte : "";
}

// Where a schema has no `type`, a reply takes those that its keywords are about.
TypeSet WrittenTypes(const Json& flat) {
  TypeSet constrained = 0;
  for (const auto& [keyword, value] : flat.items()) constrained |= TypesConstrainedBy(keyword);
  return flat.contains("type") || flat.contains("enum") || constrained == 0 ? AllowedTypes(flat) : constrained;
}

// XGrammar keeps additional properties from repeating a name only if it is like this.
bool IsPlainName(std::string_view name) {
  return name.size() <= kMaxPlainNameBytes &&
         std::ranges::all_of(name, [](char byte) { return absl::ascii_isprint(byte) && byte != '"' && byte != '\\'; });
}

bool HasAlternatives(const Json& flat) { return flat.contains("anyOf") || flat.contains("oneOf"); }

bool DifferInTypeOrValue(const Json& first, const Json& second) {
  if ((AllowedTypes(first) & AllowedTypes(second)) == 0) return true;
  return first.contains("enum") && second.contains("enum") &&
         std::ranges::none_of(first["enum"],
                              [&](const Json& value) { return value.is_structured() || Lists(second["enum"], value); });
}

// Every subschema becomes a definition of its own, so nothing recurses, and equal ones are compiled once.
class SchemaRewriter {
 public:
  SchemaRewriter(const Json& root, bool additional_properties)
      : root_(root), additional_properties_(additional_properties) {}

  absl::StatusOr<Json> Run() && {
    ASSIGN_OR_RETURN(Json result, Refer(root_, ""));
    Json definitions = Json::array();
    for (; !waiting_.empty(); waiting_.pop_front()) {
      path_ = waiting_.front().path;
      absl::StatusOr<Json> definition = Rewrite(std::move(waiting_.front().flat));
      if (!definition.ok()) return path_.empty() ? definition.status() : InContext("at " + path_, definition.status());
      definitions.push_back(*std::move(definition));
    }
    result["$defs"] = std::move(definitions);
    return result;
  }

 private:
  struct Waiting {
    Json flat;
    std::string path;
  };

  // A reference to what `schema` will become. It is at `step` from the one in hand.
  absl::StatusOr<Json> Refer(const Json& schema, std::string_view step) {
    const std::string path = step.empty() || path_.size() > kMaxPathBytes ? path_ : absl::StrCat(path_, "/", step);
    absl::StatusOr<Json> flat = FlattenSchema(schema, root_);
    if (!flat.ok()) {
      path_ = path;
      return flat.status();
    }
    const auto [entry, is_new] = numbers_.try_emplace(WriteJson(*flat), numbers_.size());
    if (is_new) {
      expanded_bytes_ += entry->first.size();
      if (expanded_bytes_ > kMaxExpandedBytes) {
        return Invalid("with its references merged, it is over ", kMaxExpandedBytes, " bytes; simplify it");
      }
      waiting_.push_back({*std::move(flat), path});
    }
    return Json{{"$ref", absl::StrCat("#/$defs/", entry->second)}};
  }

  absl::Status Replace(Json& schema, std::string_view step) {
    ASSIGN_OR_RETURN(schema, Refer(schema, step));
    return absl::OkStatus();
  }

  absl::StatusOr<Json> Rewrite(Json flat) {
    if (HasAlternatives(flat)) return RewriteAlternatives(std::move(flat));
    const TypeSet types = WrittenTypes(flat);
    if (types == 0) return Invalid("no value matches the schema");
    if (flat.empty()) return flat;
    if (flat.contains("enum")) return RewriteEnum(flat, types);
    flat["type"] = TypeNames(types);
    if (types & kStringType) RETURN_IF_ERROR(RewriteString(flat));
    if (types & kArrayType) RETURN_IF_ERROR(RewriteArray(flat));
    if (types & kObjectType) RETURN_IF_ERROR(RewriteObject(flat));
    if (flat["type"].size() == 1) flat["type"] = Json(flat["type"][0]);
    return flat;
  }

  static absl::StatusOr<Json> RewriteEnum(const Json& flat, TypeSet types) {
    for (const auto& [keyword, value] : flat.items()) {
      if (keyword != "format" && (TypesConstrainedBy(keyword) & types)) {
        return Invalid("`", keyword, "` cannot be enforced beside `enum` or `const`; leave it out");
      }
    }
    return Json{{"enum", flat["enum"]}};
  }

  // The schema's other keywords move into each alternative.
  absl::StatusOr<Json> RewriteAlternatives(Json flat) {
    const bool is_exclusive = flat.contains("oneOf");
    const std::string keyword = is_exclusive ? "oneOf" : "anyOf";
    const Json written = std::move(flat[keyword]);
    flat.erase(keyword);
    std::vector<Json> options;
    for (const Json& option : written) {
      ASSIGN_OR_RETURN(Json merged, FlattenSchema(flat.empty() ? option : BothSchemas(flat, option), root_));
      xgrammar::Spend(WriteJson(merged).size() * sizeof(Json));
      if (AllowedTypes(merged) != 0) options.push_back(std::move(merged));
    }
    if (options.empty()) return Invalid("no value matches the schema");
    Json references = Json::array();
    for (const Json& option : options) {
      Json narrowed = option;
      for (const Json& other : options) {
        if (is_exclusive && &other != &option) RETURN_IF_ERROR(KeepApart(narrowed, other));
      }
      ASSIGN_OR_RETURN(references.emplace_back(), Refer(narrowed, keyword));
    }
    return Json{{"anyOf", std::move(references)}};
  }

  // Sees that no reply written for `option` matches `other`, if need be by requiring a property that tells them apart.
  absl::Status KeepApart(Json& option, const Json& other) const {
    xgrammar::Spend();
    const TypeSet shared =
        (HasAlternatives(option) ? AllowedTypes(option) : WrittenTypes(option)) & AllowedTypes(other);
    if (shared == 0 || DifferInTypeOrValue(option, other)) return absl::OkStatus();
    if (shared == kObjectType && !option.contains("enum")) {
      const Json& properties = ValueOf(option, "properties");
      const auto is_never_written = [&](const Json& name) {
        return !Lists(ValueOf(option, "required"), name) && !properties.contains(name.get<std::string>());
      };
      if (!HasAlternatives(option) && !TakesOtherProperties(option) &&
          std::ranges::any_of(ValueOf(other, "required"), is_never_written)) {
        return absl::OkStatus();
      }
      for (const auto& [name, schema] : properties.items()) {
        ASSIGN_OR_RETURN(const Json own, FlattenSchema(schema, root_));
        ASSIGN_OR_RETURN(const Json others, FlattenSchema(PropertySchema(other, name), root_));
        if (other.contains("patternProperties") || !DifferInTypeOrValue(own, others)) continue;
        Json required = name;  // A new key in `option` moves what `name` refers to.
        if (!Lists(ValueOf(option, "required"), required)) option["required"].push_back(std::move(required));
        return absl::OkStatus();
      }
    }
    return Invalid("`oneOf` cannot be enforced, since a value may match two of its schemas; use `anyOf`");
  }

  // XGrammar enforces one of a string's format, pattern and length, and ignores the others.
  static absl::Status RewriteString(Json& flat) {
    const bool has_length = flat.value("minLength", 0) > 0 || flat.contains("maxLength");
    if (flat.contains("format")) {
      if (has_length || flat.contains("pattern")) {
        return Invalid("`format` cannot be enforced beside `pattern`, `minLength` or `maxLength`; leave one out");
      }
      const std::string format = flat["format"];
      if (const std::string pattern = PatternOfFormat(format); !pattern.empty()) {
        flat.erase("format");
        flat["pattern"] = pattern;
      } else if (!std::ranges::contains(kXGrammarFormats, format)) {
        return Invalid("`format` ", Excerpt(format), " cannot be enforced; leave it out, or write a `pattern`");
      }
    }
    if (!flat.contains("pattern")) return absl::OkStatus();
    if (has_length)
      return Invalid("`pattern` cannot be enforced beside `minLength` or `maxLength`; count in the pattern");
    const absl::StatusOr<std::string> regex = RewriteRegex(flat["pattern"].get<std::string>(), RegexUse::kJsonString);
    RETURN_IF_ERROR(InContext("`pattern`", regex.status()));
    flat["pattern"] = *regex;
    return absl::OkStatus();
  }

  absl::Status RewriteArray(Json& flat) {
    if (!flat.contains("items")) flat["items"] = true;
    if (flat["items"] != false) RETURN_IF_ERROR(Replace(flat["items"], "items"));
    if (!flat.contains("prefixItems")) return absl::OkStatus();
    for (Json& item : flat["prefixItems"]) RETURN_IF_ERROR(Replace(item, "prefixItems"));
    return absl::OkStatus();
  }

  // Whether a reply may have properties that the schema does not name. One that names some must ask for that.
  bool TakesOtherProperties(const Json& flat) const {
    if (flat.contains("patternProperties")) return true;
    if (flat.contains("properties") && !(additional_properties_ && flat.contains("additionalProperties"))) return false;
    return ValueOf(flat, "additionalProperties") != false;
  }

  absl::Status RewriteObject(Json& flat) {
    bool is_open = TakesOtherProperties(flat);
    Json properties = flat.value("properties", Json::object());
    for (const Json& name : ValueOf(flat, "required")) {
      xgrammar::Spend(properties.size());
      const std::string key = name.get<std::string>();
      if (!properties.contains(key)) properties[key] = PropertySchema(flat, key);
    }
    if (flat.contains("patternProperties") || flat.contains("propertyNames")) {
      RETURN_IF_ERROR(RewriteNameRules(flat, !properties.empty(), is_open));
    }

    Json kept = Json::object();
    for (const auto& [name, schema] : properties.items()) {
      xgrammar::Spend(kept.size());
      const bool is_forbidden = schema == false && !Lists(ValueOf(flat, "required"), name);
      is_open &= !is_forbidden && IsPlainName(name);
      if (is_forbidden) continue;
      ASSIGN_OR_RETURN(kept[name], Refer(schema, Excerpt(name)));
    }
    // A reply could reach the count by repeating one name.
    if (is_open && flat.value("minProperties", 0) > 1) {
      if (std::cmp_greater(flat.value("minProperties", 0), kept.size())) {
        return Invalid("`minProperties` over 1 can count only properties that the schema names");
      }
      is_open = false;
    }
    flat["properties"] = std::move(kept);
    const bool takes_additional = is_open && !flat.contains("patternProperties");
    ASSIGN_OR_RETURN(
        Json additional,
        takes_additional ? Refer(flat.value("additionalProperties", Json(true)), "additionalProperties") : Json(false));
    flat["additionalProperties"] = std::move(additional);
    return absl::OkStatus();
  }

  // XGrammar applies one rule to each name, so rules that could overlap are refused.
  absl::Status RewriteNameRules(Json& flat, bool has_names, bool is_open) {
    if (has_names || ValueOf(flat, "patternProperties").size() + flat.count("propertyNames") != 1 ||
        flat.count("patternProperties") == flat.count("propertyNames")) {
      return Invalid("an object may have `properties`, `propertyNames` or one of `patternProperties`, not several");
    }
    if (flat.contains("propertyNames")) {
      if (is_open)
        return Replace(flat["propertyNames"] = BothSchemas(flat["propertyNames"], {{"type", "string"}}),
                       "propertyNames");
      flat.erase("propertyNames");
      return absl::OkStatus();
    }
    const auto rule = flat["patternProperties"].begin();
    const absl::StatusOr<std::string> regex = RewriteRegex(rule.key(), RegexUse::kJsonString);
    RETURN_IF_ERROR(InContext("`patternProperties`", regex.status()));
    ASSIGN_OR_RETURN(Json schema, Refer(rule.value(), "patternProperties"));
    flat["patternProperties"] = Json::object({{*regex, std::move(schema)}});
    return absl::OkStatus();
  }

  const Json& root_;
  const bool additional_properties_;
  absl::flat_hash_map<std::string, size_t> numbers_;  // Of the definitions, by their flat text.
  size_t expanded_bytes_ = 0;
  std::deque<Waiting> waiting_;
  std::string path_;  // Of the schema in hand, for errors.
};

}  // namespace

absl::StatusOr<Json> RewriteSchema(const Json& schema, bool additional_properties) {
  return SchemaRewriter(schema, additional_properties).Run();
}

}  // namespace vlmc
