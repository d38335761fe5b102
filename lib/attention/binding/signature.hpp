#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <string>
#include <vector>

#include "attention/shapes.hpp"
#include "torchlap/attention/bound_kernel.hpp"

// What a function's arguments mean for attention, by their names. It knows nothing of how the
// function is called.
namespace torchlap::attention::detail {

enum class Role : std::uint8_t {
  query,
  key,
  value,
  output,
  mask,  ///< Bool or additive, as in scaled_dot_product_attention.
  bias,  ///< Additive, [batch, heads, q, kv].
  dropout,
  scale,
  causal,
  mask_type,  ///< 0 for none, 1 for top-left and 2 for bottom-right.
  window_left,
  window_right,
  window_sides,  ///< The two above, as a list.
  window_keys,   ///< How many keys a query sees, its own included.
  softcap,
  sinks,
  grouped,
  kv_heads,
  tensor_layout,
  kv_layout,
  return_sums,
  offsets,  ///< Of both queries and keys.
  q_offsets,
  kv_offsets,
  q_length,
  kv_length,
  kv_lengths,
  block_table,
  block_size,
  parameter,  ///< None of those: the backend's parameter of that name sets it.
  unused,     ///< Nor that: it keeps its default, or is None.
};

std::string_view role_meaning(Role role);

/// A signature, with a role for each argument.
class Binding {
 public:
  /// Throws InputError, with the reason, if it is not the signature of attention.
  explicit Binding(Signature signature);

  const std::string& name() const { return signature_.name; }
  const std::vector<Argument>& arguments() const { return signature_.arguments; }
  Role role_at(std::size_t position) const { return roles_.at(position); }
  std::optional<std::size_t> position_of(Role role) const;
  /// Null if no argument has the role.
  const Argument* find(Role role) const;
  bool has(Role role) const { return find(role) != nullptr; }
  bool needs(Role role) const { return has(role) && find(role)->is_required(); }
  bool takes_none_for(Role role) const { return has(role) && find(role)->is_optional(); }

  bool takes_dense() const;
  bool takes_varlen() const;
  bool takes_paged() const;
  /// Packed tokens with no offsets, as FlashInfer's single_prefill_with_kv_cache takes them.
  bool takes_one_sequence() const;
  /// One sequence, with one query as [heads, dim]: FlashInfer's single_decode_with_kv_cache.
  bool takes_one_query() const;
  bool takes_offsets() const { return has(Role::q_offsets) || has(Role::offsets); }
  bool takes_mask() const { return has(Role::mask) || has(Role::bias); }
  bool takes_window() const;
  /// Whether a window with no keys on its right is its way to say causal, as in torch's
  /// varlen_attn.
  bool is_causal_by_window() const;
  /// Whether it can be told of causality other than through a mask.
  bool takes_causality() const;
  /// Whether `align=` gives the meaning of its causal flag or its window.
  bool needs_alignment() const {
    return (has(Role::causal) && !has(Role::mask_type)) || is_causal_by_window();
  }
  /// Without `align=`, a flag is as in scaled_dot_product_attention. Whatever else says causal is
  /// as in FlashAttention.
  Causal usual_alignment() const {
    return is_causal_by_window() || takes_one_query() ? Causal::bottom_right : Causal::top_left;
  }
  /// Whether it must be given a tensor to write its output to.
  bool writes_output() const { return needs(Role::output) || !returns_output_; }
  /// Which of its results is the log-sum-exp.
  std::optional<std::size_t> sums_position() const { return sums_position_; }
  Features features() const;

 private:
  void require_attention() const;
  std::optional<std::size_t> find_sums() const;

  Signature signature_;
  std::vector<Role> roles_;
  // Worked out once, since a hooked call is planned inside the measured time.
  bool returns_output_;
  std::optional<std::size_t> sums_position_;
};

/// The value of an argument that only tunes a kernel or asks for more, where it has no default.
std::optional<c10::IValue> neutral_value(const Argument& argument);

}  // namespace torchlap::attention::detail
