#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/attention/problem.hpp"

#include "torchlap/export.hpp"

namespace torchlap::attention {

/// A planned call: query, key and value in, output out.
using Attend = std::function<at::Tensor(const at::Tensor&, const at::Tensor&, const at::Tensor&)>;

/// What a kernel takes beyond `scaled_dot_product_attention`. A problem that needs one that the
/// kernel lacks is declined for it, and conformance tests those that it has.
struct Features {
  /// It applies `Problem::softcap`.
  bool softcap = false;
  /// It applies `Problem::sinks`.
  bool sinks = false;
  /// It writes `Problem::log_sum_exp`.
  bool log_sum_exp = false;
  /// Conformance also draws head sizes from 257 to 512.
  bool large_heads = false;
  /// It applies `Problem::ahead`.
  bool two_sided_windows = false;
};

namespace detail {
struct PlanFacts;
}  // namespace detail

/// A kernel's planning function. Any callable of this signature converts to it.
struct PlanFunction : std::function<Attend(const Problem&)> {
  using function::function;
  /// From a plain `std::function`.
  PlanFunction(function plan = {}) : function(std::move(plan)) {}

  /// Not API: what torchlap knows of a function that it made. Assigning another one forgets it.
  std::shared_ptr<const detail::PlanFacts> facts;
};

/// One implementation of attention.
struct Kernel {
  /// What messages and `CellResult::kernel` call it.
  std::string name{};
  /// Does the work that depends on shapes and masks alone. It is given only problems in one of
  /// `layouts`. Throws Unsupported, with the reason, for a problem that it cannot compute.
  PlanFunction plan{};
  /// What it takes with no copy, the preferred one first.
  std::vector<Layout> layouts{Layout::bhsd};
  /// By default none.
  Features features{};
};

/// Plans a problem of any layout on `kernel`, packing, gathering or transposing where the kernel
/// takes another. Throws Unsupported, or InputError for a problem that contradicts itself.
TORCHLAP_API Attend plan(const Kernel& kernel, const Problem& problem);

/// The built-in kernels' names, without aliases.
TORCHLAP_API std::vector<std::string> kernel_names();

/// A built-in kernel, or a loaded operator named `ns::op`. One with a schema other than that of
/// `scaled_dot_product_attention` has its arguments bound by their names, and reads `layout` and
/// `align` from a problem's parameters. Nothing if the name is neither. Throws InputError, with the
/// reason, for an operator that is not attention.
TORCHLAP_API std::optional<Kernel> find_kernel(const std::string& name);

/// One line of `describe_arguments`.
struct KernelFact {
  /// A word to head the line: "takes", "binds", "declines" and so on.
  std::string topic{};
  /// The rest of the line.
  std::string text{};
};

/// How a loaded operator's arguments were understood, for people to read. It does not call the
/// operator. Empty for a kernel that plans for itself.
TORCHLAP_API std::vector<KernelFact> describe_arguments(const Kernel& kernel);

}  // namespace torchlap::attention
