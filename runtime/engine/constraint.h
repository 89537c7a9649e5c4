#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace vlmc {

// Follows one sequence through a grammar. One thread uses it at a time, and no method throws.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Writes every word of a mask of the model's whole vocabulary: bit t % 32 of word t / 32 is set if token t may come
  // next. The model's stop tokens are allowed where the grammar may end, and nowhere else.
  virtual void FillMask(std::span<uint32_t> mask) = 0;
  // Returns false if the token was not allowed.
  virtual bool Accept(int32_t token) = 0;
  // Whether it has accepted a stop token, which ends the sequence.
  virtual bool finished() const = 0;
};

// What a reply must look like. Threads may share it.
class Grammar {
 public:
  virtual ~Grammar() = default;
  virtual std::unique_ptr<Constraint> Start() const = 0;
};

}  // namespace vlmc
