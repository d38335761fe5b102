#pragma once

#include <ATen/core/Generator.h>

#include "attention/cases/case.hpp"
#include "attention/reference.hpp"

namespace torchlap::attention::detail {

/// The case with all that it leaves open filled in, for a kernel that takes these layouts. Throws
/// InputError for a case that CaseTensors cannot hold.
CaseSpec completed(CaseSpec spec, const std::vector<Layout>& layouts, at::ScalarType dtype);

/// A completed case's problem and inputs. Each input is a view into memory that otherwise holds
/// NaN.
class CaseTensors {
 public:
  CaseTensors(const CaseSpec& spec, at::Device device);

  /// Draws new values into the same memory.
  void refill();
  /// Seeded fp32 noise, on the problem's device.
  at::Tensor noise(at::IntArrayRef sizes);
  /// All that the kernel must leave as it is.
  std::vector<at::Tensor> memory() const;

  Problem problem;
  Inputs inputs;

 private:
  std::int64_t below(std::int64_t bound);
  void draw_lengths();
  void take_lengths();
  void draw_blocks();
  at::Tensor draw_mask();
  at::Tensor guarded(const at::DimVector& sizes);
  at::Tensor allocate(at::DimVector sizes);
  void allocate_inputs();

  CaseSpec spec_;
  at::Generator generator_;
  std::vector<at::Tensor> buffers_;
  /// Paged: bool [blocks, block_size, 1, 1].
  at::Tensor unused_slots_;
};

}  // namespace torchlap::attention::detail
