#include "attention/binding/signature.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/strings.hpp"

namespace torchlap::attention::detail {
namespace {

struct RoleNames {
  Role role;
  std::string_view meaning;
  /// Both are words with spaces between. Of two arguments, the earlier name takes the role.
  std::string_view types;
  std::string_view names;
};

// From libtorch, FlashAttention 2 to 4, vLLM, SageAttention, xformers and FlashInfer.
constexpr auto kRoleNames = std::to_array<RoleNames>({
    {Role::query, "query", "Tensor", "q query"},
    {Role::key, "key", "Tensor", "k key k_cache key_cache kcache"},
    {Role::value, "value", "Tensor", "v value v_cache value_cache vcache"},
    {Role::output, "output", "Tensor", "out output o"},
    {Role::mask, "mask", "Tensor", "attn_mask mask"},
    {Role::bias, "additive mask", "Tensor", "attn_bias bias"},
    {Role::dropout, "always 0", "float", "dropout_p p_dropout dropout p"},
    {Role::scale, "scale", "float", "softmax_scale sm_scale scale"},
    {Role::causal, "causal flag", "bool int", "causal is_causal"},
    {Role::mask_type, "causal alignment", "int", "custom_mask_type"},
    {Role::window_left, "window's left side", "int",
     "window_size_left window_left sliding_window_left"},
    {Role::window_right, "window's right side", "int",
     "window_size_right window_right sliding_window_right"},
    {Role::window_sides, "window's two sides", "int[]", "window_size"},
    {Role::window_keys, "keys in the window", "int", "window_size"},
    {Role::softcap, "softcap", "float", "softcap logits_soft_cap"},
    {Role::sinks, "sinks", "Tensor", "sinks learnable_sink s_aux"},
    {Role::grouped, "whether heads are grouped", "bool", "enable_gqa"},
    {Role::kv_heads, "heads of keys", "int", "num_kv_heads"},
    {Role::tensor_layout, "layout", "str int", "tensor_layout"},
    {Role::kv_layout, "layout of keys", "str", "kv_layout"},
    {Role::return_sums, "asks for the log-sum-exp", "bool int",
     "return_lse return_softmax_lse compute_log_sumexp compute_logsumexp"},
    {Role::offsets, "offsets", "Tensor", "cu_seqlens"},
    {Role::q_offsets, "offsets of queries", "Tensor",
     "cu_seqlens_q cum_seq_q cu_seq_q qo_indptr query_start_loc"},
    {Role::kv_offsets, "offsets of keys", "Tensor",
     "cu_seqlens_k cu_seqlens_kv cum_seq_k cu_seq_k kv_indptr"},
    {Role::q_length, "longest query", "int", "max_seqlen_q max_q"},
    {Role::kv_length, "longest keys", "int",
     "max_seqlen_k max_seqlen_kv max_k max_seqlen max_seq_len"},
    {Role::kv_lengths, "lengths of keys", "Tensor",
     "seqused_k cache_seqlens seqlens_k seq_lens context_lens"},
    {Role::block_table, "block table", "Tensor", "block_table block_tables page_table"},
    {Role::block_size, "block size", "int", "block_size page_size"},
});

constexpr std::string_view kSumsNames =
    "log_sum_exp logsumexp log_sumexp lse softmax_lse softmax_logsumexp";
constexpr std::string_view kParameterTypes = "int float bool str";

bool is_among(std::string_view word, std::string_view words) {
  return std::ranges::count(torchlap::detail::split(words, ' '), word) > 0;
}

/// FlashAttention's C++ ends the names of its optional arguments with an underscore.
std::string usual_name(const Argument& argument) {
  const std::string_view name = argument.name;
  return torchlap::detail::lowercase(name.substr(0, name.find_last_not_of('_') + 1));
}

bool is_open(Role role) { return role == Role::parameter || role == Role::unused; }

/// A required argument comes first: beside a required `k_cache`, `k` is the keys to append.
void assign_role(const RoleNames& known, const std::vector<Argument>& arguments,
                 std::vector<Role>& roles) {
  for (const bool required : {true, false}) {
    for (const std::string& name : torchlap::detail::split(known.names, ' ')) {
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        const Argument& argument = arguments[i];
        if (is_open(roles[i]) && argument.is_required() == required &&
            usual_name(argument) == name &&
            (argument.plain_type().empty() || is_among(argument.plain_type(), known.types))) {
          roles[i] = known.role;
          return;
        }
      }
    }
  }
}

bool is_open_ended(const Argument& result) {
  return result.type.empty() || result.type == "Tensor[]";
}

bool starts_with_output(const std::vector<Argument>& results) {
  return !results.empty() && (results[0].type == "Tensor" || is_open_ended(results[0])) &&
         !is_among(results[0].name, kSumsNames);
}

}  // namespace

std::string_view role_meaning(Role role) {
  const auto* found = std::ranges::find(kRoleNames, role, &RoleNames::role);
  return found == kRoleNames.end() ? std::string_view() : found->meaning;
}

std::optional<c10::IValue> neutral_value(const Argument& argument) {
  const std::string name = usual_name(argument);
  if (argument.type == "bool" &&
      is_among(name,
               "return_softmax return_attn_probs return_debug_mask zero_tensors deterministic "
               "is_rotary_interleaved")) {
    return c10::IValue(false);
  }
  if (argument.type == "int" &&
      is_among(name, "num_splits sm_margin attention_chunk cp_rank cp_world_size")) {
    return c10::IValue(name == "cp_world_size" ? 1 : 0);
  }
  return std::nullopt;
}

Binding::Binding(Signature signature)
    : signature_(std::move(signature)), returns_output_(starts_with_output(signature_.results)) {
  roles_.reserve(arguments().size());
  for (const Argument& argument : arguments()) {
    roles_.push_back(is_among(argument.plain_type(), kParameterTypes) ? Role::parameter
                                                                      : Role::unused);
  }
  for (const RoleNames& known : kRoleNames) {
    // With no table, a block size is a kernel's own tile.
    if (known.role != Role::block_size || has(Role::block_table)) {
      assign_role(known, arguments(), roles_);
    }
  }
  require_attention();
  sums_position_ = find_sums();
}

void Binding::require_attention() const {
  const auto refuse = [&](std::string_view reason) {
    throw InputError(fmt::format(
        "the operator {} is not attention in a form that torchlap knows: {}", name(), reason));
  };
  if (!has(Role::query) || !has(Role::key) || !has(Role::value)) {
    refuse("it has no tensors named q, k and v, or query, key and value");
  }
  for (std::size_t i = 0; i < roles_.size(); ++i) {
    if (const Argument& argument = arguments()[i];
        roles_[i] == Role::unused && argument.is_required()) {
      refuse(fmt::format("nothing is known to go into its argument '{}'", argument.name));
    }
  }
  if (!returns_output_ && !has(Role::output)) {
    refuse("it neither returns a tensor nor takes one named out");
  }
  if (!takes_dense() && !takes_varlen() && !takes_paged()) {
    refuse(
        "packed sequences need offsets of both queries and keys, and paged ones a block table with "
        "the keys' lengths");
  }
}

std::optional<std::size_t> Binding::position_of(Role role) const {
  const auto found = std::ranges::find(roles_, role);
  if (found == roles_.end()) {
    return std::nullopt;
  }
  return static_cast<std::size_t>(found - roles_.begin());
}

const Argument* Binding::find(Role role) const {
  const auto position = position_of(role);
  return position ? &arguments()[*position] : nullptr;
}

bool Binding::takes_dense() const {
  return !needs(Role::offsets) && !needs(Role::q_offsets) && !needs(Role::kv_offsets) &&
         !needs(Role::kv_lengths) && !needs(Role::block_table) && !takes_one_sequence();
}

bool Binding::takes_varlen() const {
  const bool has_offsets = has(Role::offsets) || (has(Role::q_offsets) && has(Role::kv_offsets));
  return takes_one_sequence() ||
         (has_offsets && !needs(Role::kv_lengths) && !needs(Role::block_table));
}

bool Binding::takes_paged() const {
  return has(Role::block_table) && (has(Role::kv_lengths) || has(Role::kv_offsets));
}

bool Binding::takes_one_sequence() const {
  return has(Role::kv_layout) && !takes_offsets() && !has(Role::kv_offsets) &&
         !has(Role::kv_lengths) && !has(Role::block_table);
}

bool Binding::takes_one_query() const {
  // Of FlashInfer's two functions for one sequence, only the decoding one has that argument.
  return takes_one_sequence() && !has(Role::causal) &&
         std::ranges::count(arguments(), "use_tensor_cores", &Argument::name) > 0;
}

bool Binding::is_causal_by_window() const {
  return !has(Role::causal) && !has(Role::mask_type) && !takes_mask() &&
         (has(Role::window_sides) || has(Role::window_right));
}

bool Binding::takes_causality() const {
  return has(Role::causal) || has(Role::mask_type) || is_causal_by_window() || takes_one_query();
}

bool Binding::takes_window() const {
  return has(Role::window_left) || has(Role::window_sides) || has(Role::window_keys);
}

std::optional<std::size_t> Binding::find_sums() const {
  const std::vector<Argument>& results = signature_.results;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].type == "Tensor" && is_among(results[i].name, kSumsNames)) {
      return i;
    }
  }
  const bool has_second =
      (results.size() == 1 && is_open_ended(results[0])) ||
      (results.size() > 1 && results[1].type == "Tensor" && results[1].name.empty());
  // An unnamed second result may be anything. In FlashAttention's operators it is the log-sum-exp,
  // and FlashInfer's is a logarithm to the base 2.
  const bool like_flash = has(Role::scale) && find(Role::scale)->name == "softmax_scale";
  if (has_second && (like_flash || has(Role::return_sums)) && !has(Role::kv_layout)) {
    return 1;
  }
  return std::nullopt;
}

Features Binding::features() const {
  return {.softcap = has(Role::softcap),
          .sinks = has(Role::sinks),
          .log_sum_exp = sums_position().has_value(),
          .two_sided_windows =
              takes_causality() && takes_window() && !takes_one_query() && !has(Role::window_keys)};
}

}  // namespace torchlap::attention::detail
