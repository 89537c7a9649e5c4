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
// Likewise, the longest context of a sequence in the job. Only decode buckets for short contexts have it.
inline constexpr char kContextTokens[] = "context_tokens";

// Inputs.
inline constexpr char kTokenIds[] = "token_ids";       // i32 [num_tokens]; -1 - r is the last job's sample in row r.
inline constexpr char kPositions[] = "positions";      // i32 [num_tokens, 3]: time, height, width.
inline constexpr char kKvSlots[] = "kv_slots";         // i32 [num_tokens]: page * page_tokens + index in the page.
inline constexpr char kSequences[] = "sequences";      // SequenceRow [num_sequences], in token order.
inline constexpr char kPages[] = "pages";              // i32 [num_pages]: the sequences' page lists, joined.
inline constexpr char kLogitRows[] = "logit_rows";     // i32 [num_rows]: rows of `hidden`.
inline constexpr char kSampling[] = "sampling";        // SamplingRow [num_rows].
inline constexpr char kAdjustments[] = "adjustments";  // Adjustment [num_adjustments].
inline constexpr char kMasks[] = "masks";  // u32 [up to num_rows, MaskWords]: the tokens that a row may pick.

// Outputs.
inline constexpr char kHidden[] = "hidden";    // f32 [num_tokens, hidden size], before the last norm.
inline constexpr char kSamples[] = "samples";  // Sample [num_rows].

// A vision model also has the entry point `vision`, which turns the patches of whole images or video slices into rows
// of `visual_0`, and of `visual_1` and so on if it taps earlier blocks. The patches of a token are consecutive, and so
// are those of a window. The host copies each result into `visual_pool_0` and so on, where `forward` reads them.
inline constexpr char kVision[] = "vision";
inline constexpr char kNumPatches[] = "num_patches";
inline constexpr char kNumVisualTokens[] = "num_visual_tokens";
inline constexpr char kPixels[] = "pixels";  // u8 [num_patches, 3 * frames * size * size]: channel, time, y, x.
inline constexpr char kPatchPositions[] = "patch_positions";  // i32 [num_patches, 3]: 0, row, column.
inline constexpr char kPatchSlots[] = "patch_slots";          // i32 [num_patches]: 0, 1, 2 and so on.
inline constexpr char kImageSpans[] = "image_spans";    // i32 [num_patches, 2]: the first and last patch of its slice.
inline constexpr char kWindowSpans[] = "window_spans";  // The same, of its window.
inline constexpr char kTableRows[] = "table_rows";      // i32 [num_patches, 4]: rows of the learned positions.
inline constexpr char kTableWeights[] = "table_weights";     // f32 [num_patches, 4].
inline constexpr char kVisualPrefix[] = "visual_";           // f32 [num_visual_tokens, hidden size].
inline constexpr char kVisualPoolPrefix[] = "visual_pool_";  // f32 [VisionModel.pool_rows, hidden size].
inline constexpr char kVisualRows[] = "visual_rows";  // For `forward`: i32 [num_tokens], a row of the pools, or -1.

// No sequence of a job may read a page that another one writes in that job.
struct alignas(16) SequenceRow {
  int first_token;     // Its first row in the batch.
  int token_count;     // At least 1.
  int context_length;  // With this job's tokens.
  int first_page;      // Where its list starts in `pages`.
};

}  // namespace vlmc::ports
