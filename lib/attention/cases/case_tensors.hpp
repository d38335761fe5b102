#pragma once

#include <ATen/core/Generator.h>

#include "attention/cases/case.hpp"
#include "attention/cases/case_memory.hpp"
#include "attention/reference.hpp"

namespace torchlap::attention::detail {

/// The case with all that it leaves open filled in, for a kernel that takes these layouts. Throws
/// InputError for a case that CaseTensors cannot hold, or a saved call that cannot be read.
CaseSpec completed(CaseSpec spec, const std::vector<Layout>& layouts, at::ScalarType dtype);
/// Whether a completed case needs more than 2^28 elements.
bool is_large(const CaseSpec& spec);
/// Whether one pass of the reference takes a good part of a second.
bool is_heavy(const CaseSpec& spec);
/// Whether it takes a few milliseconds at most.
bool is_small(const CaseSpec& spec);
/// Throws Unsupported unless the device has room for a completed case and its reference.
void require_room(const CaseSpec& spec, at::Device device);

/// A completed case's problem and inputs. Each input is a view into memory that otherwise holds
/// NaN. Those of a saved call are the file's, and cannot be drawn again.
class CaseTensors {
 public:
  CaseTensors(const CaseSpec& spec, at::Device device);

  /// Draws new values into the same memory.
  void refill();
  /// Draws a new mask or block table into the same memory, and says whether there is one to draw.
  bool redraw_mask_or_table();
  /// Seeded fp32 noise, on the problem's device.
  at::Tensor noise(at::IntArrayRef sizes);
  /// What flows back into the output or the log-sum-exp: noise, which is 0 in any `ignored` rows.
  at::Tensor draw_gradient(bool of_sums, const at::Tensor& ignored);
  /// A seeded whole number from 0.
  std::int64_t below(std::int64_t bound);
  /// All that the kernel must leave as it is.
  std::vector<at::Tensor> memory() const;

  Problem problem;
  Inputs inputs;
  /// The same memory, with a size of 1 where an input is expanded. Writing to these leaves the
  /// inputs' version counters alone, as a raw pointer would.
  Inputs writable;

 private:
  void draw_lengths();
  void take_lengths();
  at::Tensor draw_blocks();
  void add_inputs();
  void add_mask();
  void add_features();

  CaseSpec spec_;
  at::Generator generator_;
  CaseMemory memory_;
  /// Before it is expanded.
  at::Tensor mask_;
  /// Paged: bool [blocks, block_size, 1, 1].
  at::Tensor unused_slots_;
};

}  // namespace torchlap::attention::detail
