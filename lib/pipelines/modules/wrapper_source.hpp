#pragma once

#include <optional>
#include <set>

#include "tensors/array.hpp"

namespace torchlap::detail {

struct CompiledDimension {
  std::int64_t least = 0;
  std::int64_t most = kMaxInputBytes;
  std::optional<std::int64_t> stride{};
  /// A dynamic size as the code writes it, such as "s23" or "2L*s23". Empty if it does not.
  std::string symbol{};
};

struct CompiledInput {
  /// The variable that holds it in the generated code.
  std::string name{};
  /// Null for a dtype that specs cannot name.
  const ElementType* element = nullptr;
  std::vector<CompiledDimension> dimensions{};
};

struct CompiledWeight {
  std::string name{};
  ArrayType type{};
  std::vector<std::int64_t> strides{};
  std::int64_t bytes = 0;
  /// Worked out from the others when the package is first run.
  bool folded = false;
};

/// What the C++ that AOTInductor generated says of a model. The compiled code checks no input and
/// no weight, and has no interface that describes them, but a package carries its source.
struct WrapperFacts {
  std::vector<CompiledInput> inputs{};
  std::vector<CompiledWeight> weights{};
  bool holds_weights = true;
  /// Call sites of generated kernels and of libtorch's, in a package for the CPU.
  std::int64_t kernel_calls = 0;
};

/// Nothing if the source is not in the form that libtorch 2.10 to 2.16 write.
std::optional<WrapperFacts> read_wrapper_source(std::string_view source);

/// The sizes that the generated kernels in this source hold their indices to.
std::set<std::int64_t> read_index_bounds(std::string_view source);

}  // namespace torchlap::detail
