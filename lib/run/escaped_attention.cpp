#include "run/escaped_attention.hpp"

#include <algorithm>
#include <array>
#include <mutex>

#include "attention/hooks/packages.hpp"
#include "attention/kernels/builtin.hpp"
#include "calls/observer.hpp"
#include "core/strings.hpp"

namespace torchlap::detail {
namespace {

/// How much of attention that is written out, as product, softmax and product, a thread has run.
enum class WrittenOut : std::uint8_t { nothing, scores, weights };

thread_local WrittenOut written_out = WrittenOut::nothing;

/// The first place stands for all.
void note_escape(EscapedAttention& escaped, const std::string& where,
                 bool on_other_threads = false) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (escaped.where.empty()) {
    escaped.where = where;
  }
  escaped.on_other_threads = escaped.on_other_threads || on_other_threads;
}

bool has_word(const std::string& name, std::string_view word) {
  return name.find(word) != std::string::npos;
}

bool ends_written_out_attention(const std::string& name) {
  if (name == "aten::bmm" || name == "aten::baddbmm") {
    return std::exchange(written_out, WrittenOut::scores) == WrittenOut::weights;
  }
  if (has_word(name, "softmax") && written_out == WrittenOut::scores) {
    written_out = WrittenOut::weights;
  } else if (name == "aten::mm" || name == "aten::addmm") {
    written_out = WrittenOut::nothing;  // a softmax after a linear layer samples or routes
  }
  return false;
}

/// Whether a hook gets the operator. If the hook leaves the call to libtorch, the operators inside
/// it show that, or the choice's `passed_over` does.
bool is_hooked_operator(const std::string& name, const attention::Kernel& kernel) {
  return name == "aten::scaled_dot_product_attention" ||
         (name == "aten::_native_multi_head_attention" && !attention::detail::is_native(kernel));
}

void watch_for_attention(EscapedAttention& escaped, const OperatorCall& call) {
  if (attention::detail::is_accounted_for()) {
    return;
  }
  const std::string name = lowercase(call.name);
  const attention::Selection choice = attention::current_selection();
  constexpr std::array kAttentionWords{"attention", "attn", "sdpa", "fmha"};
  if (is_compiled_region(call)) {
    note_escape(escaped, "in code from torch.compile, such as FlexAttention");
  } else if (ends_written_out_attention(name)) {
    note_escape(escaped, "as matrix products and a softmax");
  } else if (std::ranges::any_of(kAttentionWords,
                                 [&](const char* word) { return has_word(name, word); })) {
    if (!choice && !has_word(name, "backward")) {  // autograd has threads of its own
      note_escape(escaped, "on other threads", true);
    } else if (!choice || !is_hooked_operator(name, choice->kernel)) {
      note_escape(escaped, "in " + std::string(call.name));
    }
  }
}

/// Attention that calls no operator which could show it.
void note_unseen_attention(EscapedAttention& escaped, const BoundCell& cell) {
  const attention::Selection choice = attention::current_selection();
  if (choice->passed_over != nullptr || choice->had_dropout) {
    note_escape(escaped, "in calls that were left to libtorch");
  }
  const at::Device device = cell.cell().device;
  if (cell.recorded_attention() || ops_for(device).holds_graphs(device)) {
    note_escape(escaped, "in a recorded graph");
  }
  if (attention::detail::package_may_hide_attention()) {
    note_escape(escaped, "in a package's own code");
  }
}

}  // namespace

EscapedAttention find_escaped_attention(const BoundCell& cell, const std::function<void()>& run) {
  EscapedAttention escaped;
  written_out = WrittenOut::nothing;
  const std::int64_t package_calls = attention::detail::package_calls_without_scope();
  observe_every_thread({[&](const OperatorCall& call) { watch_for_attention(escaped, call); }},
                       run);
  if (attention::detail::package_calls_without_scope() > package_calls) {
    note_escape(escaped, "on other threads", true);
  }
  note_unseen_attention(escaped, cell);
  return escaped;
}

bool runs_compiled_code(const std::function<void()>& run) {
  bool entered = false;
  int open_regions = 0;
  const auto start = [&](const OperatorCall& call) {
    open_regions += is_compiled_region(call) ? 1 : 0;
    const attention::Selection choice = attention::current_selection();
    if (open_regions > 0 && choice && !choice->is_native) {
      entered = true;
      if (call.name.starts_with("aten::_scaled_dot_product_")) {
        choice->passed_over =
            "code from torch.compile calls the attention kernel that it was compiled with";
      }
    }
  };
  observe_operators(
      {start, [&](const OperatorCall& call) { open_regions -= is_compiled_region(call) ? 1 : 0; }},
      run);
  return entered;
}

void report_escaped_attention(const BoundCell& cell, const EscapedAttention& escaped,
                              CellResult& result) {
  if (escaped.where.empty()) {
    return;
  }
  if (result.metrics.erase("attention_share") > 0) {
    result.notes["attention_share"] = "not known, since attention may also run " + escaped.where;
  }
  if (escaped.on_other_threads && !attention::detail::is_native(cell.kernel())) {
    result.warnings.emplace_back(
        "some attention did not run on this kernel: it was called on other threads, which need an "
        "attention::Scope (in Python, torchlap.with_kernel)");
  }
}

}  // namespace torchlap::detail
