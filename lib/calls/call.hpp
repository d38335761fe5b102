#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checks/tolerance.hpp"
#include "torchlap/calls/layer.hpp"

namespace torchlap::detail {

/// One of the tensors that a call reads.
struct CallInput {
  const char* name;
  at::Tensor tensor;
  /// False for weights, which a kernel may pack once and then trust.
  bool varies = true;
  /// False for a cache that can fill the device.
  bool can_be_copied = true;
};

/// How much work a call's reference is.
struct CallSize {
  bool on_cpu = true;
  /// The multiply-adds of one row.
  double work_of_row = 0;
  std::int64_t rows = 1;
  /// The output's axis of rows, if the reference can be made for only some of them.
  std::optional<std::int64_t> row_axis{};
};

/// How closely one call is looked at.
struct Scrutiny {
  /// The rows that are held against the reference, in order. Undefined for all of them.
  at::Tensor rows{};
  bool is_new_shape = false;
  /// No call so far was within a few times its size.
  bool is_new_size = false;
  /// The relative RMS error that a lossy kernel may have.
  std::optional<double> tolerance{};
};

/// What the check of one call showed.
struct Inspection {
  /// What no tolerance excuses.
  std::optional<std::string> fault{};
  /// Set if there is only more error than rounding, or the tolerance, allows.
  std::optional<std::string> excess{};
  std::optional<Accuracy> accuracy{};

  /// A `symptom` is a fault if its cause is known, and else an excess of error.
  void add(const std::string& symptom, const std::optional<std::string>& cause);
};

/// One call that a backend's kernel takes, with its arguments. Each kind of call, such as attention
/// or convolution, derives from it to give its reference and its diagnoses.
class Call {
 public:
  virtual ~Call() = default;

  /// As in "attention".
  virtual const char* kind() const = 0;
  /// Its sizes and settings. Calls with the same text have the same shape.
  virtual std::string describe() const = 0;
  virtual CallSize size() const = 0;
  virtual OutputForm output_form() const = 0;
  virtual std::vector<CallInput> inputs() const = 0;
  /// The tensors of `inputs`.
  Tensors tensors() const;
  /// A copy of all that the kernel may read, to tell whether it wrote there.
  virtual Tensors copy_of_inputs() const;

  /// Whether it has a reference, and further calls leave the model as it is. Ask before `run`.
  virtual bool can_be_repeated() const { return true; }
  virtual at::Tensor run() const { return run_on(tensors()); }
  /// Runs the kernel on other tensors of the same shapes.
  virtual at::Tensor run_on(const Tensors& tensors) const = 0;
  /// The right output for these tensors: all of it, or only the `rows` if those are defined.
  virtual Expected expect(const Tensors& tensors, const at::Tensor& rows) const = 0;
  /// The `rows` of an output, or all of it if those are undefined.
  at::Tensor rows_of(const at::Tensor& output, const at::Tensor& rows) const;

  /// A tensor that the kernel fills beside its output. Most kinds have none.
  virtual at::Tensor side_output() const { return {}; }
  virtual std::optional<std::string> side_output_fault(const Scrutiny& /*scrutiny*/) const {
    return std::nullopt;
  }
  /// The known mistake that explains an output which is not as `expected`.
  virtual std::optional<std::string> diagnose(const at::Tensor& /*output*/,
                                              const Expected& /*expected*/,
                                              const Scrutiny& /*scrutiny*/) const {
    return std::nullopt;
  }
  /// Looks for faults that hide below the limit, in a call whose output has passed.
  virtual void test_further(Inspection& /*found*/, const at::Tensor& /*output*/,
                            const Expected& /*expected*/, const Scrutiny& /*scrutiny*/) const {}

  /// Writes the inputs by their names, with the call's description.
  virtual void save(const std::filesystem::path& file) const;
};

}  // namespace torchlap::detail
