#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "runtime/server/served_model.h"

namespace vlmc {

struct BatchFiles {
  std::filesystem::path input;   // --batch: a file of OpenAI batch lines.
  std::filesystem::path output;  // -o: created, or continued if it holds results of this input.
};

// Refuses files that RunBatch could not use. It is quick and writes nothing, so it can come before loading the model.
absl::Status CheckBatchFiles(const BatchFiles& files);

// Answers each line of the input that the output does not answer yet, and shows progress on stderr. A line that fails
// gets an error in the output, and is no error here. Signals need no handler: a killed job resumes. The files
// have passed CheckBatchFiles.
absl::Status RunBatch(const BatchFiles& files, const ServedModel& model);

}  // namespace vlmc
