#include "runtime/server/generation_fields.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"

namespace vlmc {
namespace {

constexpr size_t kMaxSaltBytes = 1024;
constexpr size_t kMaxExemptTokens = 1024;
constexpr int kDeepSeekOcrWindow = 100;  // Its default in vLLM.

constexpr std::array kIgnoredFields = {"user",
                                       "metadata",
                                       "store",
                                       "request_id",
                                       "session_id",
                                       "prediction",
                                       "service_tier",
                                       "prompt_cache_key",
                                       "prompt_cache_retention",
                                       "safety_identifier"};

// Fields that are not supported, or not by both endpoints, with the values that ask for nothing. Clients often send
// those.
constexpr std::string_view kNeutralValues = R"({
  "tools": [[]], "tool_choice": ["none", "auto"], "parallel_tool_calls": [true, false],
  "functions": [[]], "function_call": ["none", "auto"], "modalities": [["text"]], "verbosity": ["medium"],
  "echo": [false], "suffix": [""], "best_of": [1], "use_beam_search": [false], "length_penalty": [1],
  "bad_words": [[]], "add_special_tokens": [false], "spaces_between_special_tokens": [true],
  "media_io_kwargs": [{}], "return_prompt_text": [false], "separate_reasoning": [true], "stream_reasoning": [true]
})";

absl::Status ReadLogitBias(const Json& biases, std::vector<TokenBias>& out) {
  if (biases.is_null()) return absl::OkStatus();
  if (!biases.is_object()) return Mismatch("an object", biases);
  for (const auto& [key, bias] : biases.items()) {
    TokenBias& entry = out.emplace_back();
    if (!absl::SimpleAtoi(key, &entry.token)) return Mismatch("keyed by token ids", key);
    RETURN_IF_ERROR(ReadValue(bias, entry.bias));
  }
  return absl::OkStatus();
}

absl::Status ReadStop(const Json& stop, std::vector<std::string>& out) {
  if (stop.is_null()) return absl::OkStatus();
  return stop.is_string() ? ReadValue(stop, out.emplace_back()) : ReadValue(stop, out);
}

// What vLLM hands to the logits processors of MinerU and DeepSeek-OCR.
absl::Status ReadExtraArguments(FieldReader& fields, NgramBan& ban) {
  std::optional<int> mineru_size;
  std::optional<int> deepseek_size;
  fields.Take("debug");
  fields.Read("no_repeat_ngram_size", mineru_size);
  fields.Read("ngram_size", deepseek_size);
  if (mineru_size && deepseek_size) return Invalid("takes `no_repeat_ngram_size` or `ngram_size`, not both");
  if (mineru_size) ban.size = *mineru_size;
  if (deepseek_size) ban = {.size = *deepseek_size, .window = kDeepSeekOcrWindow};
  fields.Read("window_size", ban.window);
  fields.Read("whitelist_token_ids", ban.exempt);
  if (ban.exempt.size() <= kMaxExemptTokens) return absl::OkStatus();
  return Invalid("whitelist_token_ids: takes at most ", kMaxExemptTokens, " ids, not ", ban.exempt.size());
}

}  // namespace

absl::Status ReadSamplingDefaults(FieldReader& fields, SamplingSettings& sampling) {
  fields.Read("temperature", sampling.temperature);
  fields.Read("top_p", sampling.top_p);
  fields.Read("top_k", sampling.top_k);
  fields.Read("min_p", sampling.min_p);
  fields.Read("repetition_penalty", sampling.repetition_penalty);
  fields.Read("presence_penalty", sampling.presence_penalty);
  fields.Read("frequency_penalty", sampling.frequency_penalty);
  fields.Read("no_repeat_ngram_size", sampling.no_repeat_ngram.size);
  return fields.ReadObject("repetition_detection", [&](FieldReader& members) {
    RepetitionDetection& detection = sampling.repetition_detection = {};
    members.Read("max_pattern_size", detection.max_pattern_size);
    members.Read("min_pattern_size", detection.min_pattern_size);
    members.Read("min_count", detection.min_count);
    return absl::OkStatus();
  });
}

absl::Status ReadGenerationFields(FieldReader& fields, Request& request) {
  SamplingSettings& sampling = request.sampling;
  RETURN_IF_ERROR(ReadSamplingDefaults(fields, sampling));
  fields.Read("seed", sampling.seed);
  if (sampling.seed == static_cast<uint64_t>(-1)) sampling.seed.reset();  // As in vLLM.
  fields.Read("min_tokens", sampling.min_tokens);
  fields.Read("stop_token_ids", request.stop_token_ids);
  fields.Read("ignore_eos", request.ignore_eos);
  fields.Read("include_stop_str_in_output", request.include_stop_str_in_output);
  fields.Read("skip_special_tokens", request.skip_special_tokens);
  fields.Read("priority", request.priority);
  fields.Read("cache_salt", request.cache_salt);
  if (request.cache_salt.size() > kMaxSaltBytes) {
    return InvalidField("cache_salt", "takes at most ", kMaxSaltBytes, " bytes, not ", request.cache_salt.size());
  }
  RETURN_IF_ERROR(InField("logit_bias", ReadLogitBias(fields.Take("logit_bias"), sampling.logit_bias)));
  RETURN_IF_ERROR(InField("stop", ReadStop(fields.Take("stop"), request.stop)));
  return fields.ReadObject("vllm_xargs",
                           [&](FieldReader& members) { return ReadExtraArguments(members, sampling.no_repeat_ngram); });
}

absl::Status RefuseUnsupportedFields(FieldReader& fields) {
  for (const char* name : kIgnoredFields) fields.Take(name);
  static const Json neutral_values = *ParseJson(kNeutralValues);
  for (const auto& [name, neutral] : neutral_values.items()) {
    const Json value = fields.Take(name);
    if (!value.is_null() && !std::ranges::contains(neutral, value)) {
      return InvalidField(name, "this server supports only ", neutral.front().dump(), " here; leave the field out");
    }
  }
  return absl::OkStatus();
}

}  // namespace vlmc
