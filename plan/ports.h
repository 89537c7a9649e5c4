#pragma once

// The entry points and ports of a text model. A job runs `forward`, then `logits` and `sample` if any row needs them.
// GPU kernels include this file too, so it includes nothing.
namespace vlmc::ports {

inline constexpr char kForward[] = "forward";  // Tokens in; writes the KV cache and `hidden`.
inline constexpr char kLogits[] = "logits";    // An entry point and its output: f32 [num_rows, vocabulary].
inline constexpr char kSample[] = "sample";    // Reads `logits`, writes `samples`.

// Symbolic sizes. Each is an i32 input, and a limit of the entry points that depend on it.
inline constexpr char kNumTokens[] = "num_tokens";
inline constexpr char kNumSequences[] = "num_sequences";
inline constexpr char kNumPages[] = "num_pages";
inline constexpr char kNumRows[] = "num_rows";
inline constexpr char kNumAdjustments[] = "num_adjustments";
// A limit alone: the most tokens that one sequence has in the job. It is 1 in decode buckets.
inline constexpr char kQueryTokens[] = "query_tokens";

// Inputs.
inline constexpr char kTokenIds[] = "token_ids";       // i32 [num_tokens]; -1 - r is the last job's sample in row r.
inline constexpr char kPositions[] = "positions";      // i32 [num_tokens, 3]: time, height, width.
inline constexpr char kKvSlots[] = "kv_slots";         // i32 [num_tokens]: page * page_tokens + index in the page.
inline constexpr char kSequences[] = "sequences";      // SequenceRow [num_sequences], in token order.
inline constexpr char kPages[] = "pages";              // i32 [num_pages]: the sequences' page lists, joined.
inline constexpr char kLogitRows[] = "logit_rows";     // i32 [num_rows]: rows of `hidden`.
inline constexpr char kSampling[] = "sampling";        // SamplingRow [num_rows].
inline constexpr char kAdjustments[] = "adjustments";  // Adjustment [num_adjustments].

// Outputs.
inline constexpr char kHidden[] = "hidden";    // f32 [num_tokens, hidden size], before the last norm.
inline constexpr char kSamples[] = "samples";  // Sample [num_rows].

// No sequence of a job may read a page that another one writes in that job.
struct alignas(16) SequenceRow {
  int first_token;     // Its first row in the batch.
  int token_count;     // At least 1.
  int context_length;  // With this job's tokens.
  int first_page;      // Where its list starts in `pages`.
};

}  // namespace vlmc::ports
