#include "run/kernel_mixer.hpp"

#include <algorithm>
#include <bit>

#include "attention/kernels/builtin.hpp"
#include "run/backward_pass.hpp"

namespace torchlap::detail {
namespace {

std::int64_t tokens_of(const attention::Problem& problem, const std::vector<std::int64_t>& offsets,
                       std::int64_t length) {
  return offsets.empty() ? problem.batch * length : offsets.back();
}

/// Sizes of one class differ by less than four times.
std::int64_t size_class(std::int64_t size) {
  return std::bit_width(static_cast<std::uint64_t>(size)) / 2;
}

const char* part_of(const attention::Problem& problem) {
  if (problem.q_length == 1) {
    return "decode";
  }
  return problem.causal == attention::Causal::none ? "attention" : "prefill";
}

}  // namespace

KernelMixer::KernelMixer(const attention::Kernel& baseline, const attention::Kernel& other,
                         std::string other_backend, const Mix& mix, Marks& marks)
    : baseline_(baseline),
      other_(other),
      other_backend_(std::move(other_backend)),
      mix_(mix),
      marks_(marks),
      coins_(mix.seed) {}

KernelMixer::Kind& KernelMixer::kind_of(const attention::Problem& problem) {
  const std::int64_t traits = (problem.q_length == 1 ? 1 : 0) + (problem.mask.defined() ? 2 : 0) +
                              (problem.window > 0 ? 4 : 0) +
                              (problem.causal == attention::Causal::none ? 8 : 0);
  const auto [entry, is_new] =
      kinds_.try_emplace({traits, problem.heads * problem.head_dim,
                          size_class(tokens_of(problem, problem.q_offsets, problem.q_length)),
                          size_class(tokens_of(problem, problem.kv_offsets, problem.kv_length))},
                         Kind{.index = std::ssize(parts_)});
  if (is_new) {
    parts_.emplace_back(part_of(problem));
  }
  return entry->second;
}

bool KernelMixer::baseline_takes_next(Kind& kind) {
  const std::int64_t block = mix_.block(kind.index);
  const std::int64_t place = kind.calls++ % (2 * block);
  if (place == 0) {
    kind.baseline_first = (coins_() % 2 == 0) != mix_.flipped;
  }
  return (place < block) == kind.baseline_first;
}

at::Tensor KernelMixer::call(attention::detail::Planned& planned, const at::Tensor& query,
                             const at::Tensor& key, const at::Tensor& value) {
  if (std::this_thread::get_id() != thread_ || !marks_.follow_current_stream()) {
    called_elsewhere_ = true;
    return attention::plan(baseline_, planned.problem)(query, key, value);
  }
  if (std::exchange(planned.mixed_in, id) != id) {
    const bool kept = planned.own || !planned.others.empty();
    planned.number = kept ? std::nullopt : std::optional(plans_++);
  }
  Kind& kind = kind_of(planned.problem);
  const bool by_baseline = baseline_takes_next(kind);
  attention::Attend& attend = by_baseline ? planned.own : planned.others[other_backend_];
  calls_.push_back({kind.index, by_baseline, marks_.size(), !attend, planned.number});
  // Each kernel plans at its own first call, so that neither finds caches warmed by the other.
  if (!attend) {
    marks_.add();
    attend = planned.on(by_baseline ? baseline_ : other_);
  }
  marks_.add();
  at::Tensor output = attend(query, key, value);
  marks_.add();
  return output;
}

Timeline KernelMixer::time(const std::function<void()>& run) {
  marks_.restart();
  calls_.reserve(marks_.capacity() / 2);
  const bool backward = runs_backward_pass([&] {
    marks_.add();
    run();
    marks_.add();
  });
  marks_.wait();
  if (backward) {
    throw Unsupported("the run computes gradients, whose time is in no attention call");
  }
  if (called_elsewhere_) {
    throw Unsupported("the pipeline calls attention on other threads or streams");
  }
  return read_marks();
}

bool KernelMixer::was_cold() const {
  return std::ranges::any_of(
      calls_, [](const MarkedCall& call) { return call.planned && !call.plan_number; });
}

Timeline KernelMixer::read_marks() const {
  Timeline timeline{
      .parts = parts_, .before_s = marks_.seconds_after(0), .wall_s = marks_.wall_seconds()};
  timeline.calls.reserve(calls_.size());
  for (const MarkedCall& call : calls_) {
    if (call.planned && call.plan_number) {
      timeline.plans.push_back(
          {*call.plan_number, call.kind, call.by_baseline, marks_.seconds_after(call.first_mark)});
    }
    const std::size_t start = call.first_mark + (call.planned ? 1 : 0);
    timeline.calls.push_back({call.kind, call.by_baseline, marks_.seconds_after(start),
                              marks_.seconds_after(start + 1)});
  }
  return timeline;
}

}  // namespace torchlap::detail
