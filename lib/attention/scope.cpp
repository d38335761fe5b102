#include "torchlap/attention/scope.hpp"

#include <utility>

#include "attention/choice.hpp"
#include "attention/kernels/builtin.hpp"

namespace torchlap::attention {
namespace {

thread_local Selection selected;

Selection choose(Kernel kernel) {
  Selection choice = std::make_shared<detail::Choice>();
  choice->kernel = std::move(kernel);
  return choice;
}

/// Runs a kernel's own code, whose calls to scaled_dot_product_attention must not come back to it.
template <class Work>
auto inside_kernel(detail::Choice& choice, const Work& work) {
  const Scope unhooked{Selection{}};
  try {
    return work();
  } catch (const Unsupported& reason) {
    choice.decline(reason.what());
    throw;
  }
}

/// The backend's values hold. They are copied, since only a copy shares their record of reads.
Params with_backend_params(const Params& own, const Params& backend) {
  if (backend.empty()) {
    return own;
  }
  Params all = backend;
  for (auto& [name, value] : own.items()) {
    if (!all.contains(name)) {
      all.set(std::move(name), std::move(value));
    }
  }
  return all;
}

}  // namespace

void detail::Choice::decline(const std::string& reason) {
  const std::scoped_lock lock(declined_mutex);
  if (!declined) {
    declined = reason;
  }
}

Selection current_selection() { return selected; }

Scope::Scope(Kernel kernel) : Scope(choose(std::move(kernel))) {}

Scope::Scope(Selection selection) {
  if (selection) {
    install_hook();
  }
  previous_ = std::exchange(selected, std::move(selection));
}

Scope::~Scope() { selected = std::move(previous_); }

Attend plan(const Problem& problem) {
  const Selection choice = selected;
  if (!choice) {
    return plan(Kernel{"native", detail::plan_native}, problem);
  }
  Problem whole = problem;
  whole.params = with_backend_params(problem.params, choice->params);
  Attend attend = inside_kernel(*choice, [&] { return plan(choice->kernel, whole); });
  return [choice, whole = std::move(whole), attend = std::move(attend)](
             const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    choice->calls.fetch_add(1, std::memory_order_relaxed);
    const detail::Call call{whole, attend, q, k, v};
    return inside_kernel(*choice,
                         [&] { return choice->observer ? choice->observer(call) : call.run(); });
  };
}

std::vector<Layout> current_layouts() {
  return selected ? selected->kernel.layouts : Kernel{}.layouts;
}

}  // namespace torchlap::attention
