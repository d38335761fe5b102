#pragma once

#include "pipelines/cases/case.hpp"
#include "run/bound_cell.hpp"
#include "torchlap/run/pipeline.hpp"

namespace torchlap::detail {

/// Set on an operator whose configurations are the split-K values of all the lines together.
inline constexpr const char* kSearchesSplitKParam = "search_split_k";

/// A trial of one kernel call, whose work is known beforehand.
class KernelTrial : public OneCallTrial {
 public:
  Outputs run(Lap& lap) final;
  void probe(const ProbeContext& context) final;

 protected:
  /// Gives the kernel's result as "output".
  virtual Outputs call(Lap& lap) = 0;

  double flops_ = 0;
  /// The least that a kernel must read and write.
  double bytes_ = 0;
  std::map<std::string, std::string> notes_;
};

/// Throws Unsupported unless the device has that much memory free.
void require_case_memory(double bytes, at::Device device);
/// Normal values that depend on the seed alone, and not on the dtype or on other cases.
at::Tensor case_tensor(at::IntArrayRef sizes, const Cell& cell, at::ScalarType dtype,
                       std::uint64_t index);

// Both throw Unsupported for a backend of the other kind.
std::unique_ptr<Trial> bind_attention(const CaseSpec& spec, const Cell& cell);
std::unique_ptr<Trial> bind_convolution(const ConvolutionCase& conv, const Cell& cell);

}  // namespace torchlap::detail
