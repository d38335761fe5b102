#include "torchlap/attention/scope.hpp"

#include <utility>

#include "attention/choice.hpp"
#include "attention/kernels/builtin.hpp"
#include "tensors/autocast.hpp"

namespace torchlap::attention {
namespace {

thread_local Selection selected;
thread_local int open_kernels = 0;
/// This thread's Scopes that are not null.
thread_local int open_choices = 0;
std::atomic<std::uint64_t> mixers_made{0};

Selection choose(Kernel kernel) {
  Selection choice = std::make_shared<detail::Choice>();
  choice->kernel = std::move(kernel);
  return choice;
}

/// Runs a kernel's own code, whose calls to scaled_dot_product_attention must not come back to it.
template <class Work>
auto inside_kernel(detail::Choice& choice, const Work& work) {
  // This is read only of a run that ended well.
  constexpr const char* kCaught = "the kernel declined or failed, and the pipeline caught that";
  const Scope unhooked{Selection{}};
  const detail::InsideKernel inside;
  try {
    return work();
  } catch (const Unsupported& reason) {
    choice.decline(reason.what());
    choice.passed_over = kCaught;
    throw;
  } catch (const std::exception&) {
    choice.passed_over = kCaught;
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

at::Tensor call_planned(const detail::Choice& choice, detail::Planned& planned, const at::Tensor& q,
                        const at::Tensor& k, const at::Tensor& v) {
  if (choice.mixer != nullptr) {
    return choice.mixer->call(planned, q, k, v);
  }
  if (!planned.own) {  // it was made under a Mixer, and kept
    planned.own = planned.on(choice.kernel);
  }
  const detail::Call call{planned.problem, planned.own, q, k, v};
  return choice.observer ? choice.observer(call) : call.run();
}

}  // namespace

void detail::Choice::decline(const std::string& reason) {
  const std::scoped_lock lock(declined_mutex);
  if (!declined) {
    declined = reason;
  }
}

detail::InsideKernel::InsideKernel() { ++open_kernels; }
detail::InsideKernel::~InsideKernel() { --open_kernels; }

bool detail::is_accounted_for() { return open_kernels > 0 || (!selected && open_choices > 0); }

Selection current_selection() { return selected; }

Scope::Scope(Kernel kernel) : Scope(choose(std::move(kernel))) {}

Scope::Scope(Selection selection) {
  if (selection) {
    install_hook();
    ++open_choices;
  }
  previous_ = std::exchange(selected, std::move(selection));
}

Scope::~Scope() {
  open_choices -= selected ? 1 : 0;
  selected = std::move(previous_);
}

Attend detail::Planned::on(const Kernel& kernel) const {
  return as_native && is_native(kernel) ? as_native : plan(kernel, problem);
}

detail::Mixer::Mixer() : id(++mixers_made) {}

Attend detail::plan_on(const Selection& choice, const Problem& problem, Attend as_native) {
  auto planned = std::make_shared<Planned>(problem, std::move(as_native));
  planned->problem.params = with_backend_params(problem.params, choice->params);
  if (choice->mixer == nullptr) {
    planned->own = inside_kernel(*choice, [&] { return planned->on(choice->kernel); });
  }
  return [choice, planned = std::move(planned)](const at::Tensor& q, const at::Tensor& k,
                                                const at::Tensor& v) {
    at::Tensor output =
        inside_kernel(*choice, [&] { return call_planned(*choice, *planned, q, k, v); });
    choice->calls.fetch_add(1, std::memory_order_relaxed);
    return output;
  };
}

Attend plan(const Problem& problem) {
  // A plan keeps its dtype under autocast, whatever the layers before it gave.
  if (torchlap::detail::autocast_is_on()) {
    const torchlap::detail::NoAutocast while_planning;
    return [attend = plan(problem), dtype = problem.dtype](const at::Tensor& q, const at::Tensor& k,
                                                           const at::Tensor& v) {
      const torchlap::detail::NoAutocast while_attending;
      return attend(q.to(dtype), k.to(dtype), v.to(dtype));
    };
  }
  return selected ? detail::plan_on(Selection(selected), problem)
                  : plan(Kernel{"native", detail::plan_native}, problem);
}

std::vector<Layout> current_layouts() {
  if (!selected) {
    return Kernel{}.layouts;
  }
  selected->layouts_read = true;
  return selected->kernel.layouts;
}

}  // namespace torchlap::attention
