#include "run/unused_kernel.hpp"

#include <set>
#include "attention/hooks/packages.hpp"
#include "calls/observer.hpp"
#include "run/escaped_attention.hpp"
#include "workers/ranks.hpp"

namespace torchlap::detail {
namespace {

struct InPlaceOfAttention {
  bool compiled_code = false;
  bool products_and_softmax = false;
};

InPlaceOfAttention what_runs_instead(BoundCell& cell) {
  InPlaceOfAttention found;
  // A run that this rank makes alone could wait for the others for ever.
  if (rank_from_environment()) {
    return found;
  }
  const BoundCell::BackendScope backend_scope(cell);
  std::set<std::string> called;
  cell.run_untimed([&](const std::function<void()>& run) {
    observe_operators({[&](const OperatorCall& call) { called.emplace(call.name); }},
                      [&] { found.compiled_code = runs_compiled_code(run); });
  });
  found.products_and_softmax = called.contains("aten::bmm") && called.contains("aten::_softmax");
  return found;
}

std::string cause_of_no_call(BoundCell& cell) {
  if (const char* reason = cell.selection()->passed_over.load()) {
    return reason;
  }
  const InPlaceOfAttention instead = what_runs_instead(cell);
  if (instead.compiled_code) {
    return "it runs code from torch.compile, which keeps the attention that it was compiled with";
  }
  if (instead.products_and_softmax) {
    return "it runs matrix products and a softmax in place of scaled_dot_product_attention. "
           "libtorch's C++ MultiheadAttention and Transformer layers do so, and "
           "torchlap/attention/nn.hpp has functions to call instead; Python's MultiheadAttention "
           "does so unless need_weights=False, and transformers with attn_implementation=eager";
  }
  if (std::string reason = attention::detail::why_package_is_unhooked(); !reason.empty()) {
    return reason;
  }
  return "it has no attention, computes it without scaled_dot_product_attention, or calls that on "
         "threads of its own, which need an attention::Scope (in Python, torchlap.with_kernel)";
}

}  // namespace

std::string why_kernel_is_unused(BoundCell& cell) {
  return "the pipeline made no attention call that this kernel could take: " +
         cause_of_no_call(cell);
}

}  // namespace torchlap::detail
