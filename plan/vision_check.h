#pragma once

#include "plan/program_generated.h"

namespace vlmc {

// Whether the settings of `program.text()->vision()` agree with the tower's entry points and ports, and its token ids
// with the vocabulary. What the host then makes from the settings is what the steps read.
bool VisionFits(const fb::Program& program);

}  // namespace vlmc
