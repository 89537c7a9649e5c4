#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace vlmc::test {

// A function of the f32 inputs `x` [rows, depth] and `extra` [rows, width], to `y` [rows, width].
struct MatmulCase {
  std::string name;
  int depth;
  int outputs;            // Of the matmul.
  int width;              // Of the result.
  std::vector<int> rows;  // Ascending; the last is the function's limit.
  int bits = 16;
  int group = 128;
  bool fp8 = false;  // With 8 bits.
  std::string scale_type = "f16";
  std::string dtype = "bf16";
  std::string input_type = "f32";  // Of %input.
  // With experts, %x has a row for each choice that the first columns of `extra` make, and those of %y are blended.
  int experts = 0;
  int choices = 0;
  bool renormalize = true;
  // Ops from %x to %input, and from %product to %y. $K, $N and $W stand for the three sizes.
  std::string prologue = "%input = vlm.unary neg %x : (tensor<?x$Kxf32>) -> tensor<?x$Kxf32>";
  std::string epilogue =
      "%y = vlm.binary add %product, %extra : (tensor<?x$Nxf32>, tensor<?x$Wxf32>) -> tensor<?x$Wxf32>";

  std::string Mlir() const;
  friend void PrintTo(const MatmulCase& test, std::ostream* out) { *out << test.name; }
};

// max(tanh(product + bias) * extra, -relu(product) / 2), which no model has.
MatmulCase HandWrittenEpilogue();

}  // namespace vlmc::test
