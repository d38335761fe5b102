#pragma once

#include "attention/naive.hpp"
#include "calls/call.hpp"
#include "torchlap/attention/kernel.hpp"

namespace torchlap::attention::detail {

using torchlap::detail::Tensors;

inline constexpr const char* kAttentionKind = "attention";

/// One attention call on a kernel, in the layout that the model used. Its rows are its queries.
class Call final : public torchlap::detail::Call {
 public:
  Call(const Kernel& its_kernel, const Problem& its_problem, const Attend& its_plan,
       const at::Tensor& q, const at::Tensor& k, const at::Tensor& v)
      : kernel(its_kernel), problem(its_problem), attend(its_plan), query(q), key(k), value(v) {}

  /// For an observer of an attention kernel's swap.
  static const Call& from(const torchlap::detail::Call& call) {
    return dynamic_cast<const Call&>(call);
  }

  const char* kind() const override { return kAttentionKind; }
  std::string describe() const override;
  torchlap::detail::CallSize size() const override;
  torchlap::detail::OutputForm output_form() const override;
  std::vector<torchlap::detail::CallInput> inputs() const override;
  Tensors copy_of_inputs() const override;
  at::Tensor run() const override { return attend(query, key, value); }
  at::Tensor run_on(const Tensors& tensors) const override;
  torchlap::detail::Expected expect(const Tensors& tensors, const at::Tensor& rows) const override;
  at::Tensor side_output() const override { return problem.log_sum_exp; }
  std::optional<std::string> side_output_fault(
      const torchlap::detail::Scrutiny& scrutiny) const override;
  std::optional<std::string> diagnose(const at::Tensor& output,
                                      const torchlap::detail::Expected& expected,
                                      const torchlap::detail::Scrutiny& scrutiny) const override;
  void test_further(torchlap::detail::Inspection& found, const at::Tensor& output,
                    const torchlap::detail::Expected& expected,
                    const torchlap::detail::Scrutiny& scrutiny) const override;
  void save(const std::filesystem::path& file) const override;

  const Kernel& kernel;
  const Problem& problem;
  const Attend& attend;
  const at::Tensor& query;
  const at::Tensor& key;
  const at::Tensor& value;
};

torchlap::detail::CallSize size_of(const Problem& problem);

}  // namespace torchlap::attention::detail
