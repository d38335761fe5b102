#pragma once

#include "calls/call.hpp"
#include "torchlap/calls/replacement.hpp"

namespace torchlap::detail {

/// A call of any swap's target, whose reference is the original in fp64. `run` throws Unsupported
/// if the kernel declines.
class SwappedCall final : public Call {
 public:
  SwappedCall(const std::string& target, Invocation& invocation);

  const char* kind() const override { return target_.c_str(); }
  std::string describe() const override;
  CallSize size() const override;
  /// Its sizes and dtype are known only once `can_be_repeated`.
  OutputForm output_form() const override;
  std::vector<CallInput> inputs() const override;
  bool can_be_repeated() const override;
  at::Tensor run() const override;
  at::Tensor run_on(const Tensors& tensors) const override;
  Expected expect(const Tensors& tensors, const at::Tensor& rows) const override;
  void test_further(Inspection& found, const at::Tensor& output, const Expected& expected,
                    const Scrutiny& scrutiny) const override;
  void save(const std::filesystem::path& file) const override;

 private:
  /// What the original gives, in its own dtypes and in fp64.
  struct Reference {
    Tensors naive;
    Tensors exact;
  };
  std::optional<Reference> reference_for(const Tensors& inputs) const;
  Expected expected_of(const Reference& reference, std::size_t output) const;

  const std::string& target_;
  Invocation& invocation_;
  LayerValues inputs_;
  std::string layer_;
  mutable std::optional<Reference> reference_;
  /// Data from 0 to 1 is not varied on a GPU, where a kernel's assertion of that would end the
  /// process.
  mutable bool holds_chances_ = false;
};

/// The input that is the model's data, as opposed to its weights and its indices. It is
/// `inputs.size()` if there is none.
std::size_t place_of_data(const LayerValues& inputs);

/// Reads what `SwappedCall::save` wrote for `target`, with the strides that it had. Throws
/// InputError.
SavedInvocation read_invocation(const std::filesystem::path& file, const std::string& target,
                                at::Device device);

}  // namespace torchlap::detail
