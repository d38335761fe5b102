#pragma once

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchlap/calls/layer.hpp"
#include "torchlap/core/params.hpp"

#include "torchlap/export.hpp"

// What a swap is made of. None of it is API: torchlap/run/swap.hpp and the Python package use it.
namespace torchlap::detail {

/// An operator's arguments, and after the call its results.
using Stack = std::vector<c10::IValue>;
/// Why a kernel did not take a call. Nothing if it took it.
using Decline = std::optional<std::string>;

/// A kernel that has its parameters.
struct PlannedOperator {
  std::function<Decline(Stack&)> run;
  /// The implementation that libtorch runs, where that is known.
  std::string kernel{};
};

/// One call of a swap's target, in the language of the caller, who takes the result from it.
class Invocation {
 public:
  /// What `repeat` runs. `wide` is the original with any weights of its own in fp64.
  enum class Version : std::uint8_t { swapped, original, wide };

  virtual ~Invocation() = default;

  virtual Decline run_swapped() = 0;
  virtual void run_original() = 0;
  /// The tensors among the arguments, by the arguments' names.
  virtual LayerValues inputs() const = 0;
  /// The tensors of the result.
  virtual Tensors outputs() const = 0;

  /// Makes the call again on other inputs. Nothing if the kernel declines them, or if the call has
  /// state that it could change.
  virtual std::optional<Tensors> repeat(Version /*version*/, const Tensors& /*inputs*/) const {
    return std::nullopt;
  }
  /// The arguments that are no tensors, as text for `Replacement::restore`.
  virtual std::string settings() const { return ""; }
  /// How many weights the call reads beside its inputs.
  virtual std::int64_t own_weights() const { return 0; }
  /// What is called. A kernel's own calls of it go to the original.
  virtual const void* callee() const { return nullptr; }
};

/// A call as its file has it.
struct SavedInvocation {
  std::string layer;
  std::string settings;
  LayerValues inputs;
};

TORCHLAP_API std::int64_t next_serial();

/// What a backend runs in place of an operator, a layer or a Python module.
struct Replacement {
  /// `in_sweep` is for an operator that only a sweep's own cases call.
  enum class Kind : std::uint8_t { in_sweep, of_operator, of_layer, of_module };

  enum class Routing : std::uint8_t {
    watched,  ///< The calls go to `take_call`.
    direct,   ///< In a sample, which must pay for nothing else, they go straight to the kernel.
    original  ///< They go to `take_call` only to be timed, and the kernel is never called.
  };

  bool has_target_of(const Replacement& other) const {
    return target == other.target && owner == other.owner;
  }

  /// As in "aten::convolution", "mlp.act_fn" or "LlamaRMSNorm".
  std::string target;
  std::string name;
  /// From the cell's parameters and, in a sweep, the case's arguments. It may throw Unsupported.
  std::function<PlannedOperator(const Stack&, const Params&)> plan{};
  bool is_builtin = false;
  /// The names of the parameters that the kernel takes.
  std::vector<std::string> parameters{};
  Kind kind = Kind::in_sweep;
  /// Of a module: routes its calls while the result lives.
  std::function<std::shared_ptr<void>(const Replacement&, const Params&, Routing)> install{};
  /// Of a module: the call that was saved, with the kernel given these parameters.
  std::function<std::unique_ptr<Invocation>(const SavedInvocation&, const Params&)> restore{};
  /// Of a module: its class, or the model of a pattern. Two targets may read the same.
  const void* owner = nullptr;
  /// Tells it from an earlier one at the same address.
  std::int64_t serial = next_serial();
};

/// The name that the dispatcher has for an operator, with its overload. Throws InputError.
TORCHLAP_API std::string full_operator_name(const std::string& name);
/// The schema of an operator that has this full name.
TORCHLAP_API const c10::FunctionSchema& schema_of(const std::string& name);
/// Declines a call whose arguments from `taken` on are not the schema's defaults.
TORCHLAP_API Decline require_defaults(const c10::FunctionSchema& schema, const Stack& arguments,
                                      std::size_t taken);

/// Runs a call on the replacement, or on the original where this thread does not have it in force.
TORCHLAP_API void take_call(const Replacement& replacement, Invocation& call);

// For a compiler, which puts the kernels that are in force into the code that it makes.

/// What this thread's swaps do. Under `tracing` they take a compiler's calls, and count none.
enum class SwapMode : std::uint8_t { on, off, tracing };
/// Sets the mode, and gives the one before.
TORCHLAP_API SwapMode exchange_swap_mode(SwapMode mode) noexcept;
/// The replacements that have been given a call, and not declined it, under `tracing` since this
/// was last asked.
TORCHLAP_API std::vector<const Replacement*> take_traced_replacements();
/// Notes that compiled code which holds the replacement has run.
TORCHLAP_API void note_compiled_run(const Replacement& replacement);
/// Gives a function that puts this thread's swaps in force on another, while its result lives.
TORCHLAP_API std::function<std::shared_ptr<void>()> lend_swaps();

}  // namespace torchlap::detail
