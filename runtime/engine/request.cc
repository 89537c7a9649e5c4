#include "runtime/engine/request.h"

#include <limits>
#include <span>

#include "absl/strings/cord.h"
#include "plan/limits.h"
#include "plan/sampling.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr std::string_view kFieldPayload = "vlmc/field";

template <typename T>
absl::Status CheckRange(std::string_view field, T value, T least, T most) {
  if (value >= least && value <= most) return absl::OkStatus();  // NaN fails both.
  return InvalidField(field, "must be from ", least, " to ", most, ", not ", value);
}

absl::Status CheckTokens(std::string_view field, std::span<const int32_t> tokens, int vocab_size) {
  for (const int32_t token : tokens) {
    if (token < 0 || token >= vocab_size) {
      return InvalidField(field, "token id ", token, " is outside the vocabulary, whose ids are 0 to ", vocab_size - 1);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLoopGuards(const SamplingSettings& sampling, int vocab_size) {
  const NgramBan& ban = sampling.no_repeat_ngram;
  RETURN_IF_ERROR(CheckRange("no_repeat_ngram_size", ban.size, 0, kMaxPatternTokens));
  RETURN_IF_ERROR(CheckRange("window_size", ban.window, 0, std::numeric_limits<int>::max()));
  RETURN_IF_ERROR(CheckTokens("whitelist_token_ids", ban.exempt, vocab_size));
  const auto& [most, least, count] = sampling.repetition_detection;
  RETURN_IF_ERROR(CheckRange("repetition_detection.max_pattern_size", most, 0, kMaxPatternTokens));
  RETURN_IF_ERROR(CheckRange("repetition_detection.min_pattern_size", least, 0, most));
  return CheckRange("repetition_detection.min_count", count, most > 0 ? 2 : 0, std::numeric_limits<int>::max());
}

absl::Status CheckSampling(const SamplingSettings& sampling, int vocab_size) {
  RETURN_IF_ERROR(CheckRange("temperature", sampling.temperature, 0.F, kMaxTemperature));
  RETURN_IF_ERROR(CheckRange("top_p", sampling.top_p, 0.F, 1.F));
  RETURN_IF_ERROR(CheckRange("top_k", sampling.top_k, -1, std::numeric_limits<int>::max()));
  RETURN_IF_ERROR(CheckRange("min_p", sampling.min_p, 0.F, 1.F));
  RETURN_IF_ERROR(
      CheckRange("repetition_penalty", sampling.repetition_penalty, kMinRepetitionPenalty, kMaxRepetitionPenalty));
  RETURN_IF_ERROR(CheckRange("presence_penalty", sampling.presence_penalty, -2.F, 2.F));
  RETURN_IF_ERROR(CheckRange("frequency_penalty", sampling.frequency_penalty, -2.F, 2.F));
  for (const auto& [token, bias] : sampling.logit_bias) {
    RETURN_IF_ERROR(CheckTokens("logit_bias", {&token, 1}, vocab_size));
    RETURN_IF_ERROR(CheckRange("logit_bias", bias, -100.F, 100.F));
  }
  RETURN_IF_ERROR(CheckLoopGuards(sampling, vocab_size));
  return CheckRange("top_logprobs", sampling.top_logprobs.value_or(0), 0, ports::kMaxTopLogprobs);
}

absl::Status CheckLength(const Request& request, int context) {
  const int64_t prompt = std::ssize(request.prompt);
  if (prompt == 0) return InvalidField("prompt", "must have at least one token");
  // Clients recognise this failure by the words "maximum context length".
  const auto too_long = [&](std::string_view field, const auto&... parts) {
    return InvalidField(field, "this model's maximum context length is ", context, " tokens, and the prompt has ",
                        prompt, parts...);
  };
  if (prompt >= context) return too_long("prompt", ", which leaves none to generate; shorten it");
  const int wanted = request.max_tokens.value_or(1);
  if (wanted < 1) return InvalidField("max_tokens", "must be at least 1, not ", wanted);
  if (wanted > context - prompt)
    return too_long("max_tokens", "; ask for at most ", context - prompt, ", not ", wanted);
  const int most = request.max_tokens.value_or(context - static_cast<int>(prompt));
  return CheckRange("min_tokens", request.sampling.min_tokens, 0, most);
}

absl::Status CheckStops(const Request& request, int vocab_size) {
  if (request.stop.size() > kMaxStopStrings) {
    return InvalidField("stop", "takes at most ", kMaxStopStrings, " strings, not ", request.stop.size());
  }
  for (const std::string& stop : request.stop) {
    if (stop.empty() || stop.size() > kMaxStopBytes) {
      return InvalidField("stop", "a string must have 1 to ", kMaxStopBytes, " bytes, not ", stop.size());
    }
  }
  if (request.stop_token_ids.size() > kMaxStopTokens) {
    return InvalidField("stop_token_ids", "takes at most ", kMaxStopTokens, " ids, not ",
                        request.stop_token_ids.size());
  }
  return CheckTokens("stop_token_ids", request.stop_token_ids, vocab_size);
}

}  // namespace

absl::Status InField(std::string_view field, const absl::Status& status) {
  absl::Status result = InContext(field, status);
  result.SetPayload(kFieldPayload, absl::Cord(field));
  return result;
}

std::optional<std::string> FieldOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kFieldPayload);
  return payload ? std::optional(std::string(*payload)) : std::nullopt;
}

absl::Status CheckRequest(const Request& request, int vocab_size, int context) {
  RETURN_IF_ERROR(CheckLength(request, context));
  RETURN_IF_ERROR(CheckTokens("prompt", request.prompt, vocab_size));
  RETURN_IF_ERROR(CheckStops(request, vocab_size));
  RETURN_IF_ERROR(CheckRange("prompt_logprobs", request.prompt_logprobs.value_or(0), 0, ports::kMaxTopLogprobs));
  return CheckSampling(request.sampling, vocab_size);
}

}  // namespace vlmc
