#include "torchlap/attention/scope.hpp"

#include <utility>

#include "attention/choice.hpp"
#include "attention/kernels/builtin.hpp"
#include "calls/timed_run.hpp"
#include "tensors/autocast.hpp"

namespace torchlap::attention {
namespace {

using torchlap::detail::TimedCall;

thread_local Selection selected;
thread_local int open_kernels = 0;
/// This thread's Scopes that are not null.
thread_local int open_choices = 0;

/// Runs a kernel's own code, whose calls to scaled_dot_product_attention must not come back to it.
template <class Work>
auto inside_kernel(const Work& work) {
  const Scope unhooked{Selection{}};
  const detail::InsideKernel inside;
  return work();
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

/// Has `make` plan a problem. In a timed run, the planning and each call are in the timeline.
template <class Make>
Attend plan_timed(const Problem& problem, const Make& make) {
  const TimedCall planning(detail::kAttentionKind, detail::kPlanningPart);
  return [attend = make(),
          part = detail::part_of_run(problem.q_length, problem.causal != Causal::none)](
             const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    const TimedCall call(detail::kAttentionKind, part);
    return attend(q, k, v);
  };
}

}  // namespace

Selection detail::choose(Kernel kernel) {
  install_hook();
  Selection choice = std::make_shared<Choice>();
  choice->is_native = is_native(kernel);
  choice->is_builtin = is_builtin(kernel);
  choice->kernel = std::move(kernel);
  return choice;
}

detail::InsideKernel::InsideKernel() { ++open_kernels; }
detail::InsideKernel::~InsideKernel() { --open_kernels; }

bool detail::is_accounted_for() { return open_kernels > 0 || (!selected && open_choices > 0); }

Selection current_selection() { return selected; }

Scope::Scope(Kernel kernel) : Scope(detail::choose(std::move(kernel))) {}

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

const char* detail::part_of_run(std::int64_t q_length, bool is_causal) {
  if (q_length == 1) {
    return "decode";
  }
  return is_causal ? "prefill" : "attention";
}

Attend detail::plan_on(const Selection& choice, const Problem& problem, Attend as_native) {
  struct Planned {
    Problem problem;
    Attend attend;
  };
  auto planned = std::make_shared<Planned>(problem, std::move(as_native));
  planned->problem.params = with_backend_params(problem.params, choice->params);
  if (!planned->attend || !choice->is_native) {
    planned->attend = inside_kernel([&] {
      return choice->attempt([&] { return attention::plan(choice->kernel, planned->problem); });
    });
  }
  return [choice, planned = std::move(planned)](const at::Tensor& q, const at::Tensor& k,
                                                const at::Tensor& v) {
    return inside_kernel([&] {
      return choice->run(Call(choice->kernel, planned->problem, planned->attend, q, k, v));
    });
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
  return plan_timed(problem, [&] {
    return selected ? detail::plan_on(Selection(selected), problem)
                    : plan(Kernel{"native", detail::plan_native}, problem);
  });
}

std::vector<Layout> current_layouts() {
  if (!selected) {
    return Kernel{}.layouts;
  }
  selected->layouts_read = true;
  return selected->kernel.layouts;
}

}  // namespace torchlap::attention
