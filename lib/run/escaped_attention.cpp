#include "run/escaped_attention.hpp"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "attention/hooks/packages.hpp"
#include "attention/kernels/builtin.hpp"
#include "core/strings.hpp"

namespace torchlap::detail {
namespace {

/// How much of attention that is written out, as product, softmax and product, a thread has run.
enum class WrittenOut : std::uint8_t { nothing, scores, weights };

// The callback is a plain function pointer, which any thread may call.
std::mutex escaped_mutex;
EscapedAttention escaped_so_far;
thread_local WrittenOut written_out = WrittenOut::nothing;

void note_escape(const std::string& where, bool on_other_threads = false) {
  const std::scoped_lock lock(escaped_mutex);
  if (escaped_so_far.where.empty()) {
    escaped_so_far.where = where;
  }
  escaped_so_far.on_other_threads = escaped_so_far.on_other_threads || on_other_threads;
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

std::unique_ptr<at::ObserverContext> watch_for_attention(const at::RecordFunction& call) {
  if (attention::detail::is_accounted_for()) {
    return nullptr;
  }
  const std::string name = lowercase(call.name());
  const attention::Selection choice = attention::current_selection();
  constexpr std::array kAttentionWords{"attention", "attn", "sdpa", "fmha"};
  if (name.starts_with("torch-compiled region")) {
    note_escape("in code from torch.compile, such as FlexAttention");
  } else if (ends_written_out_attention(name)) {
    note_escape("as matrix products and a softmax");
  } else if (std::ranges::any_of(kAttentionWords,
                                 [&](const char* word) { return has_word(name, word); })) {
    if (!choice && !has_word(name, "backward")) {  // autograd has threads of its own
      note_escape("on other threads", true);
    } else if (!choice || !is_hooked_operator(name, choice->kernel)) {
      note_escape(std::string("in ") + call.name());
    }
  }
  return nullptr;
}

/// Attention that calls no operator which could show it.
void note_unseen_attention(const BoundCell& cell) {
  const attention::Selection choice = attention::current_selection();
  if (choice->passed_over != nullptr || choice->had_dropout) {
    note_escape("in calls that were left to libtorch");
  }
  const at::Device device = cell.cell().device;
  if (cell.recorded_attention() || ops_for(device).holds_graphs(device)) {
    note_escape("in a recorded graph");
  }
  if (attention::detail::package_may_hide_attention()) {
    note_escape("in a package's own code");
  }
}

}  // namespace

EscapedAttention find_escaped_attention(const BoundCell& cell, const std::function<void()>& run) {
  const auto take = [] {
    const std::scoped_lock lock(escaped_mutex);
    return std::exchange(escaped_so_far, {});
  };
  take();
  written_out = WrittenOut::nothing;
  const std::int64_t package_calls = attention::detail::package_calls_without_scope();
  {
    const at::CallbackHandle handle = at::addGlobalCallback(
        at::RecordFunctionCallback(watch_for_attention).scopes({at::RecordScope::FUNCTION}));
    const auto remove = c10::make_scope_exit([&] { at::removeCallback(handle); });
    run();
  }
  if (attention::detail::package_calls_without_scope() > package_calls) {
    note_escape("on other threads", true);
  }
  note_unseen_attention(cell);
  return take();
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
