#pragma once

#include "pipelines/cases/case.hpp"
#include "run/bound_cell.hpp"
#include "tensors/silent_change.hpp"
#include "torchlap/run/pipeline.hpp"

namespace torchlap::detail {

/// The parameter that names a backend's convolution: a built-in one, or an operator.
inline constexpr const char* kConvolutionParam = "convolution";
/// Set on an operator whose configurations are the split-K values of all the lines together.
inline constexpr const char* kSearchesSplitKParam = "search_split_k";

/// A trial of one kernel call, whose work is known beforehand.
class KernelTrial : public OneCallTrial {
 public:
  Outputs run(Lap& lap) final;
  std::optional<std::string> check(const CheckContext& context) final;
  void probe(const ProbeContext& context) final;

 protected:
  /// Gives the kernel's result as "output".
  virtual Outputs call(Lap& lap) = 0;
  virtual std::optional<std::string> check_output(const CheckContext& context) = 0;
  /// A change to an input that must change the output.
  virtual SilentChange change_input() = 0;

  double flops_ = 0;
  /// The least that a kernel must read and write.
  double bytes_ = 0;
  std::map<std::string, std::string> notes_;

 private:
  /// Every call of a case gets the same tensors, which is all that a cache would need.
  std::optional<std::string> remembered_output(Lap& lap);

  /// Set once it has been checked.
  Lap* checked_with_ = nullptr;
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
